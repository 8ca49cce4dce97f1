"""What the host recorded about each kernel: its module, and whether autograd launched it. This wins over names."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from profnb.formats.llm_names import Role, module_role
from profnb.model.diagnosis import PATH_SEPARATOR
from profnb.store.job import RankJob
from profnb.topics.host.tables.frames import AUTOGRAD, MODULE
from profnb.topics.layers.direction import backward_by_names
from profnb.topics.layers.sequence import Flags, Ints, Marks, Sequence, changes
from profnb.topics.layers.structure import Directions
from profnb.topics.layers.work import Work, has_slow_host, named_rows

LANDMARK = Role.MIXER | Role.FEED_FORWARD
#: In a larger capture, tracing each kernel to its host ops takes seconds.
LARGE_BYTES = 100_000_000
TELLING_OPS = f"^({re.escape(MODULE)}|{re.escape(AUTOGRAD[0])})"


class InLayer(NamedTuple):
    layer: int = -1
    role: int = 0  # that of the layer's child module


@dataclass(frozen=True)
class Recorded:
    sequence: Sequence  # with the roles that modules and phases give
    directions: Directions | None = None
    layer: Ints | None = None  # -1 outside recorded layers


def has_records(job: RankJob) -> bool:
    """Whether any host op or range is a module or part of autograd."""
    if job.has("mstx") and len(job.shared("SELECT rank, count(*) FROM mstx WHERE domain = 'Module' GROUP BY rank")):
        return True
    return job.has("host_op") and len(named_rows(job, "host_op", TELLING_OPS)) > 0


def are_records_costly(job: RankJob) -> bool:
    may_have_records = job.has("host_op") or job.has("mstx")
    return has_slow_host(job) or (may_have_records and job.rank.source_bytes > LARGE_BYTES)


def has_attention_module(job: RankJob) -> bool:
    """Without one, modules show no layer that the kernels' names do not."""
    names = named_rows(job, "host_op", f"^{re.escape(MODULE)}")["name"].unique().to_pylist()
    names += job.shared("SELECT DISTINCT rank, name FROM mstx WHERE domain = 'Module'")["name"].to_pylist()
    return any(module_role(name.removeprefix(MODULE)) & Role.MIXER for name in filter(None, names))


def read_records(job: RankJob, work: Work) -> Recorded:
    rows = job.shared("SELECT rank, id, module_path, phase FROM attribution WHERE kind = 'kernel'")
    row = np.where(work.is_comm, -1, pd.Index(rows["id"].to_numpy()).get_indexer(work.id))

    def coded(column: str) -> tuple[Ints, list[str]]:
        """Each kernel's index in a list of texts that ends with an empty one, for none."""
        encoded = rows[column].combine_chunks().dictionary_encode()
        codes = np.append(encoded.indices.fill_null(-1).to_numpy(), -1)
        return codes[row], [*encoded.dictionary.to_pylist(), ""]

    path, paths = coded("module_path")
    layer, role = np.array(layers_in(paths)).T[:, path]
    roles = work.sequence.role.copy()
    in_block = (role & LANDMARK) != 0
    # A block's projections and other kernels are all landmarks of it, and no norm inside it opens a block.
    roles[in_block] = roles[in_block] & (Role.MATMUL | Role.GRADIENT | Role.ATTENTION) | role[in_block]
    roles[in_block] |= Role.IN_MODULE
    roles[in_block & ((role & Role.FEED_FORWARD) != 0)] &= ~Role.ATTENTION
    roles[role == Role.NORM] = roles[role == Role.NORM] & Role.GRADIENT | Role.NORM

    phase, phases = coded("phase")
    roles[(np.array(phases) == "optimizer")[phase]] = Role.OPTIMIZER
    # Work without a link, and communication beside the kernels, goes the way of the kernel before it.
    phase = phase[np.maximum.accumulate(np.where(phase >= 0, np.arange(len(phase)), 0))]
    is_backward, is_recomputed = ((np.array(phases) == name)[phase] for name in ("backward", "recompute"))
    directions = _directions(work, is_backward, is_recomputed) if is_backward.any() else None
    return Recorded(replace(work.sequence, role=roles), directions, layer)


def _directions(work: Work, is_backward: Flags, is_recomputed: Flags) -> Directions:
    """Checkpoints that are not reentrant recompute inside ordinary backward ops, where only names show it."""
    attention = work.sequence.marks(Role.ATTENTION).places
    is_gradient = work.sequence.has(attention, Role.GRADIENT)
    if is_gradient.any() and is_backward[attention[~is_gradient]].any():
        by_names = backward_by_names(work.sequence, Marks.where(changes(work.step)))
        return Directions(is_backward & by_names, is_recomputed | (is_backward & ~by_names))
    return Directions(is_backward, is_recomputed)


def layers_in(paths: list[str]) -> list[InLayer]:
    """For each path of modules, its layer: a numbered module that has attention and a feed-forward block in it."""
    split = [path.split(PATH_SEPARATOR) for path in paths]
    child_roles: dict[str, int] = defaultdict(int)
    for modules in split:
        for parent, child in pairwise(modules):
            child_roles[parent] |= module_role(child)
    numbered = {module: re.fullmatch(r"(.+)_(\d+)", module) for module in child_roles}
    layers = {
        module: (name[1], int(name[2]))
        for module, name in numbered.items()
        if name and child_roles[module] & Role.MIXER and child_roles[module] & Role.FEED_FORWARD
    }
    # Each class counts its own instances, so only layers of one class can be put in order by their numbers.
    is_one_class = len({kind for kind, _ in layers.values()}) == 1
    order = {
        module: place if is_one_class else -1 for place, module in enumerate(sorted(layers, key=layers.__getitem__))
    }

    def place_of(modules: list[str]) -> InLayer:
        for depth, module in reversed(list(enumerate(modules))):
            if module in order:
                role = module_role(modules[depth + 1]) if depth + 1 < len(modules) else 0
                has_experts = role == Role.ACTIVATION and any(module_role(m) == Role.MOE for m in modules[depth + 1 :])
                return InLayer(order[module], Role.MOE if has_experts else role)
        return InLayer()

    return [place_of(modules) for modules in split]
