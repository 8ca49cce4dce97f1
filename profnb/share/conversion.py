"""Writing the communication ops of marker-only captures into files, for other tools."""

from __future__ import annotations

import filecmp
import os
import shutil
import sqlite3
import warnings
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from profnb.errors import ProfnbError, ProfnbWarning
from profnb.formats.ascend_db.mstx2commop import write
from profnb.formats.ascend_db.mstx2commop.rebuild import data_types, has_rows, rebuild
from profnb.formats.discover import discover
from profnb.formats.source import Source, stamp
from profnb.formats.sqlite import files
from profnb.model.units import counted
from profnb.query.arguments import whole
from profnb.query.export import PathLike, write_atomically
from profnb.store.progress import progress
from profnb.store.selection import spell

DEFAULT_FOLDER = Path("cluster_analysis_output", "Mstx2Commop")
SIDE_FILES = ("profiler_info*.json", "profiler_metadata.json", "*/analysis.db", "device_*/info.json.*")
PROBLEMS = {
    "malformed": "could not be read",
    "unpaired": "had no device task",
    "unknown_type": "had an unknown data type, written as INVALID_TYPE",
}


def mstx2commop(
    src: PathLike, out: PathLike | None = None, *, in_place: bool = False, step: int | None = None
) -> pd.DataFrame:
    """Write copies of marker-only rank databases that have COMMUNICATION_OP. profnb itself does not need them.

    Args:
        src: a file, a rank folder or a run folder.
        out: the folder for the copies, which keep their layout; `cluster_analysis_output/Mstx2Commop` in `src`.
        in_place: change the files in `src` instead.
        step: convert only the markers made in this step.

    Returns a row per file: `rank`, `file`, `status` (`converted` or `skipped`), the `reason` for skipping, `ops`,
    the markers that were `malformed`, `unpaired` or of an `unknown_type`, and the `output` file.
    """
    if in_place and out is not None:
        raise ProfnbError("Both out and in_place are given. Choose copies or a change in place.")
    path = _path(src, "src")
    root = path if path.is_dir() else path.parent
    folder = root if in_place else root / DEFAULT_FOLDER if out is None else _path(out, "out")
    if not in_place and folder.resolve() == root.resolve():
        raise ProfnbError(f"out={folder} is where the capture lies. Choose another folder, or ask for in_place.")
    found = discover(path)

    def is_input(file: Path) -> bool:
        return not (root in folder.parents and folder in file.parents)  # earlier copies are not

    sources = {source.path: source for source in reversed(found.sources) if is_input(source.path)}
    targets = {file: folder / file.relative_to(root) for file in sorted(sources)}
    spans = {file: _step_span(source, step) for file, source in sources.items()}
    for file, source in sources.items():
        if source.format == "db" and not in_place:
            _refuse_to_replace(targets[file], _side_files(source, root, folder).values())
    rows: list[dict[str, Any]] = [{"file": str(problem.path), "reason": problem.reason} for problem in found.problems]
    with progress("Converting", len(targets), "files") as update:
        for done, (file, target) in enumerate(targets.items(), 1):
            outcome = _convert(sources[file], None if in_place else target, spans[file])
            if "output" in outcome and not in_place:
                _copy_side_files(_side_files(sources[file], root, folder))
            rows.append({"rank": sources[file].recorded_rank, "file": str(file), **outcome})
            update(done)
    frame = pd.DataFrame(rows, columns=["rank", "file", "reason", "ops", *PROBLEMS, "output"])
    frame.insert(2, "status", frame["output"].notna().map({True: "converted", False: "skipped"}))
    frame = frame.assign(**{name: frame[name].astype("Int64").fillna(0).astype("int64") for name in ("ops", *PROBLEMS)})
    lost = [f"{counted(frame[name].sum(), 'marker')} {what}" for name, what in PROBLEMS.items() if frame[name].any()]
    if lost:
        warnings.warn(f"In {path}: {'; '.join(lost)}.", ProfnbWarning, stacklevel=2)
    return frame.astype({"rank": "Int64"}).sort_values(["rank", "file"], ignore_index=True)


def _path(value: PathLike, what: str) -> Path:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise ProfnbError(f"{what}={value!r} names nothing. Give a path.")
    return Path(os.path.abspath(os.path.expanduser(value)))


def _side_files(source: Source, root: Path, out: Path) -> dict[Path, Path]:
    """The files from which other tools take the rank and its groups, each with its copy's path, unless that is done."""
    if not (source.folder.is_dir() and source.folder.is_relative_to(root)):
        return {}
    copies = {file: out / file.relative_to(root) for pattern in SIDE_FILES for file in source.folder.glob(pattern)}
    return {file: copy for file, copy in copies.items() if not (copy.is_file() and filecmp.cmp(file, copy, False))}


def _refuse_to_replace(copy: Path, side_copies: Iterable[Path]) -> None:
    """Only an earlier converted copy may be replaced, and the side files that came with it."""
    if _is_converted_copy(copy):
        return
    for path in (copy, *side_copies):
        if path.exists():
            raise ProfnbError(
                f"{path} is part of a capture, which would be lost. Choose another folder as out, or ask for in_place."
            )


def _is_converted_copy(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        with files.peek(path) as db:
            return db.execute("PRAGMA application_id").fetchone()[0] == write.COPY_MARK
    except (sqlite3.Error, ProfnbError):
        return False


def _step_span(source: Source, step: int | None) -> tuple[int, ...]:
    """The start and end of the step, if one is chosen."""
    if step is None or source.format != "db":
        return ()
    with files.peek(source.path) as db:
        steps = write.step_ranges(db)
    if whole(step, "step", 0) not in steps:
        has = f"steps {spell(steps)}" if steps else "no steps"
        raise ProfnbError(f"There is no step {step}: {source.path} has {has}. Leave it out to convert everything.")
    return steps[step]


def _convert(source: Source, target: Path | None, span: tuple[int, ...]) -> dict[str, Any]:
    if source.format != "db":
        return {"reason": "It is a text export, not a database."}
    try:
        with files.peek(source.path) as db:
            if has_rows(db, "COMMUNICATION_OP"):
                return {"reason": "It already has COMMUNICATION_OP."}
            (ops, malformed, unpaired), types = rebuild(db, *span), data_types(db)
    except sqlite3.Error as error:
        return {"reason": f"It is damaged ({error})."}
    counts = {"malformed": malformed, "unpaired": unpaired}
    if not ops:
        return {**counts, "reason": "It has no communication markers with device tasks."}
    if not types:
        return {**counts, "reason": "It has no ENUM_HCCL_DATA_TYPE."}
    if stamp(source.files) != source.stamp:
        raise ProfnbError(f"{source.path} changed while it was read. Convert it when it is complete.")
    try:
        if target is None:
            write.add_table(source.path, ops)
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            for suffix in ("-wal", "-shm", "-journal"):  # an older copy's would be applied to the new one
                target.with_name(target.name + suffix).unlink(missing_ok=True)
            write_atomically(target, lambda draft: write.write_copy(source.path, draft, ops), is_own_copy=True)
    except (sqlite3.Error, OSError) as error:
        raise ProfnbError(f"{target or source.path} cannot be written ({error}). Choose another out.") from error
    unknown = sum(op.message.data_type.upper() not in types for op in ops)
    return {**counts, "ops": len(ops), "unknown_type": unknown, "output": str(target or source.path)}


def _copy_side_files(copies: dict[Path, Path]) -> None:
    for file, copy in copies.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(copy, partial(shutil.copyfile, file), is_own_copy=True)
