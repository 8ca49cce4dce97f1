"""Writing the communication ops of marker-only captures into files, for other tools."""

from __future__ import annotations

import os
import shutil
import sqlite3
import warnings
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from profnb.errors import ProfnbError, ProfnbWarning
from profnb.formats.ascend_db.mstx2commop import write
from profnb.formats.ascend_db.mstx2commop.rebuild import data_types, has_rows, rebuild
from profnb.formats.discover import discover
from profnb.formats.source import Source, stamp
from profnb.formats.sqlite import files
from profnb.model.units import counted
from profnb.query.arguments import whole
from profnb.query.export import write_atomically
from profnb.store.progress import progress
from profnb.store.selection import spell

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]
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
    import pandas as pd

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
    spans = {file: _check(sources[file], None if in_place else target, step) for file, target in targets.items()}
    rows: list[dict[str, Any]] = [{"file": str(problem.path), "reason": problem.reason} for problem in found.problems]
    with progress("Converting", len(targets), "files") as update:
        for done, (file, target) in enumerate(targets.items(), 1):
            outcome = _convert(sources[file], None if in_place else target, spans[file])
            if "output" in outcome and not in_place:
                _copy_side_files(sources[file].folder, root, folder)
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


def _check(source: Source, target: Path | None, step: int | None) -> tuple[int, ...]:
    """Refuse what must be refused before anything is written. Returns the times of the step, if one is chosen."""
    if source.format != "db":
        return ()
    if target and target.is_file():
        if target.parent.resolve() / target.name in (source.path.resolve(), source.path.parent.resolve() / target.name):
            raise ProfnbError(f"{target} is the capture itself. Choose another folder, or ask for in_place.")
        if write.is_other_capture(source.path, target):
            raise ProfnbError(f"{target} is another capture, which would be lost. Choose another folder as out.")
    if step is None:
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
            write_atomically(target, lambda draft: write.write_copy(source.path, draft, ops))
    except (sqlite3.Error, OSError) as error:
        raise ProfnbError(f"{target or source.path} cannot be written ({error}). Choose another out.") from error
    unknown = sum(op.message.data_type.upper() not in types for op in ops)
    return {**counts, "ops": len(ops), "unknown_type": unknown, "output": str(target or source.path)}


def _copy_side_files(rank_folder: Path, root: Path, out: Path) -> None:
    """Other tools take the rank and its groups from these."""
    if rank_folder.is_dir() and rank_folder.is_relative_to(root):
        for file in (file for pattern in SIDE_FILES for file in rank_folder.glob(pattern)):
            copy = out / file.relative_to(root)
            copy.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(copy, partial(shutil.copyfile, file))
