"""The feed trainer's progress log: a tab-separated line for each finished epoch."""

from __future__ import annotations

import time
from typing import NamedTuple

from profnb.epochs.folder import Folder
from profnb.epochs.schedule import LAST_SECOND, Schedule
from profnb.epochs.settings import whole
from profnb.errors import ProfnbError


class Finished(NamedTuple):
    date: str
    finished: int  # wall clock, Unix seconds
    checkpoint_path: str
    epoch: int
    checkpoint_epoch: int  # 0 before the first checkpoint
    model_key: str = ""


class ProgressLog:
    def __init__(self, folder: Folder, name: str, schedule: Schedule) -> None:
        self._folder, self._name, self._schedule = folder, name, schedule

    def _text(self) -> str:
        with self._folder.access(self._name) as (fs, path):
            fs.invalidate_cache(path)
            try:
                return fs.cat_file(path).decode("utf-8-sig")
            except FileNotFoundError:
                return ""

    def read(self, last_only: bool = False) -> list[Finished]:
        lines = [(number, line) for number, line in enumerate(self._text().splitlines(), 1) if line.strip()]
        return [self._parse(number, line) for number, line in (lines[-1:] if last_only else lines)]

    def last(self) -> Finished | None:
        return next(iter(self.read(last_only=True)), None)

    def _parse(self, number: int, line: str) -> Finished:
        fields = [field.strip() for field in line.split("\t")]
        try:
            if len(fields) < 5:
                raise ProfnbError(f"it has {len(fields)} tab-separated field(s), not 5 or 6")
            finished = whole("the finish time", fields[1], 0, LAST_SECOND)
            epoch = whole("the epoch id", fields[3], 0, LAST_SECOND, step=60)
            checkpoint = whole("the checkpoint's epoch id", fields[4] or 0, 0, LAST_SECOND, step=60)
            if checkpoint and len(str(checkpoint)) < len(str(epoch)) and str(epoch).startswith(str(checkpoint)[:2]):
                raise ProfnbError(f"the checkpoint's epoch id, {checkpoint}, is cut short")
        except ProfnbError as error:
            raise ProfnbError(f"{self._folder.join(self._name)}, line {number}: {error}. Mend or delete it.") from None
        return Finished(fields[0], finished, fields[2], epoch, checkpoint, "".join(fields[5:6]))

    def append(self, epoch: int, checkpoint_path: str | None, model_key: object) -> None:
        """Adds a line. Without a new checkpoint or key, it carries those of the line before."""
        last = self.last() or Finished("", 0, "", 0, 0, "0")
        line = Finished(
            f"{self._schedule.start(epoch):%Y%m%d}",
            int(time.time()),
            last.checkpoint_path if checkpoint_path is None else checkpoint_path,
            epoch,
            last.checkpoint_epoch if checkpoint_path is None else epoch,
            last.model_key or "0" if model_key is None else str(model_key),
        )
        written = "\t".join(map(str, line))
        if written.count("\t") != 5 or len(written.splitlines()) != 1:
            raise ProfnbError("A checkpoint path or model key cannot hold a tab or a line break.")
        before = self._text()
        if before and not before.endswith("\n"):
            written = f"\n{written}"
        with self._folder.access(self._name) as (fs, path):
            fs.makedirs(path.rpartition("/")[0], exist_ok=True)
            with fs.open(path, "ab" if before else "wb") as file:
                file.write(f"{written}\n".encode())
