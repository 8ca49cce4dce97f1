"""A rank's place in the job's parallel layout, as its folder's name or the framework's metadata tells it."""

from __future__ import annotations

import re
from typing import Any

from profnb.formats import layout
from profnb.formats.known import format_of
from profnb.formats.source import Source

#: vLLM-Ascend names a worker's folder like `dp0_pp0_tp0_dcp0_ep0_rank0_...`.
IN_NAME = re.compile(r"(?<![a-z0-9])(tp|pp|dp|ep|d?cp)(\d{1,5})(?=_)")
#: The names in `parallel_group_info`, by dimension.
GROUP_NAMES = {"tp": "tp", "pp": "pp", "dp": "dp", "cp": "cp", "ep": "ep", "exp": "ep", "moe_ep": "ep"}
SIZES = {
    "tp": "tensor_model_parallel_size",
    "cp": "context_parallel_size",
    "dp": "data_parallel_size",
    "pp": "pipeline_model_parallel_size",
}


def recorded_place(source: Source) -> dict[str, int]:
    """Its position along each dimension that is recorded. A group's own numbering beats the usual order."""
    if source.shared:  # names and metadata describe one rank
        return {}
    named = _in_name(source.folder.name)
    if len(named) > 1 and "_rank" in source.folder.name:  # else the numbers may be sizes, as in `run_tp8_pp2_`
        return named
    metadata = format_of(source).metadata(source)
    arguments = layout.json_object(metadata.get("distributed_args"))
    by_sizes = _by_sizes(arguments, source.recorded_rank)
    return by_sizes | _in_groups(metadata, has_context=(layout.whole_number(arguments.get(SIZES["cp"])) or 1) > 1)


def _in_name(name: str) -> dict[str, int]:
    return {"cp" if word == "dcp" else word: int(number) for word, number in IN_NAME.findall(name.lower())}


def _by_sizes(arguments: dict[str, Any], recorded_rank: int | None) -> dict[str, int]:
    """Megatron counts ranks through tp, then cp, dp and pp. Experts are spread over neighbours in dp."""
    rank = layout.whole_number(arguments.get("rank", recorded_rank))
    if rank is None or not any(name in arguments for name in SIZES.values()):
        return {}
    sizes = {dimension: layout.whole_number(arguments.get(name)) or 1 for dimension, name in SIZES.items()}
    if SIZES["dp"] not in arguments:
        if (world := layout.whole_number(arguments.get("world_size"))) is None:
            return {}
        sizes["dp"] = max(1, world // (sizes["tp"] * sizes["cp"] * sizes["pp"]))
    place = {}
    for dimension, size in sizes.items():
        rank, place[dimension] = divmod(rank, size)
    experts = layout.whole_number(arguments.get("expert_model_parallel_size")) or 1
    place["ep"] = (place["dp"] * sizes["cp"] + place["cp"]) % experts
    return place


def _in_groups(metadata: dict[str, Any], *, has_context: bool) -> dict[str, int]:
    positions = {}
    for group in map(layout.json_object, layout.json_object(metadata.get("parallel_group_info")).values()):
        position = layout.whole_number(group.get("group_rank"))
        if position is not None and isinstance(name := group.get("group_name"), str):
            positions[name] = position
    place = {GROUP_NAMES[name]: position for name, position in positions.items() if name in GROUP_NAMES}
    if "dp" not in place and "dp_cp" in positions and not (has_context or "cp" in positions):
        place["dp"] = positions["dp_cp"]
    return place
