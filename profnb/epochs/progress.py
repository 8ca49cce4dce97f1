"""The feed trainer's progress log: a tab-separated line for each finished epoch."""

from __future__ import annotations

import threading
import time
from typing import NamedTuple

from profnb.epochs.events import logger
from profnb.epochs.folder import Folder
from profnb.epochs.schedule import LAST_SECOND, Schedule
from profnb.epochs.settings import warn, whole
from profnb.epochs.whole_file import read_whole, replace_whole
from profnb.errors import ProfnbError


class Finished(NamedTuple):
    date: str
    finished: int  # wall clock, Unix seconds
    checkpoint_path: str
    epoch: int
    checkpoint_epoch: int  # 0 before the first checkpoint
    model_key: str = ""


class _Line(NamedTuple):
    number: int
    text: str
    is_last: bool


class ProgressLog:
    def __init__(self, folder: Folder, name: str, schedule: Schedule) -> None:
        self._folder = folder
        self._name = name
        self._schedule = schedule
        self._path = folder.join(name)
        self._writing = threading.Lock()

    def read(self) -> list[Finished]:
        return [self._parse(line) for line in _lines(self._content())]

    def resume_epoch(self, default: int | None) -> int:
        """The epoch after the last checkpoint. Without one, `default` or else where training began."""
        lines = _lines(self._content())
        for line in reversed(lines):
            if checkpoint := self._parse(line).checkpoint_epoch:
                return self._schedule.next(self._on_the_grid(checkpoint))
        if default is not None:
            if not lines:
                logger.warning("Nothing to resume in %s. Starting at %s.", self._path, self._schedule.start(default))
            return default
        if lines:
            return self._on_the_grid(self._parse(lines[0]).epoch)
        return self._fresh_start()

    def _fresh_start(self) -> int:
        advice = "To begin a new training, give the first epoch as `start`."
        if read_whole(self._folder, self._name) is not None:
            raise ProfnbError(f"The progress log {self._path} is empty. Restore it. {advice}")
        if self._folder.entries("") is None:
            raise ProfnbError(
                f"model_root, {self._folder.url}, does not exist, so there is no progress log to resume from. "
                f"Check the path, and that it is mounted. {advice}"
            )
        midnight = self._schedule.next(0)
        warn(f"There is no progress log at {self._path}, so training begins at {self._schedule.start(midnight)}.")
        return midnight

    def _on_the_grid(self, epoch: int) -> int:
        if epoch % self._schedule.epoch_seconds:
            raise ProfnbError(
                f"Epoch {epoch} in the progress log {self._path} is not a multiple of train_time_interval, "
                f"{self._schedule.epoch_seconds} s. If that was changed, give the first epoch."
            )
        return epoch

    def append(self, epoch: int, checkpoint_path: str | None, model_key: object) -> None:
        """Adds a line. Without a new checkpoint or key, it carries those of the line before."""
        with self._writing:
            content = self._content()
            lines = _lines(content)
            previous = self._parse(lines[-1]) if lines else Finished("", 0, "", 0, 0)
            date = f"{self._schedule.start(epoch):%Y%m%d}"
            entry = previous._replace(date=date, finished=int(time.time()), epoch=epoch)
            if checkpoint_path is not None:
                entry = entry._replace(checkpoint_path=checkpoint_path, checkpoint_epoch=epoch)
            if model_key is None:
                model_key = previous.model_key or "0"
            line = "\t".join(map(str, entry._replace(model_key=str(model_key))))
            if line.count("\t") != 5 or line.splitlines() != [line]:
                raise ProfnbError("A checkpoint path or model key cannot hold a tab or a line break.")
            if content and not content.endswith(b"\n"):
                content += b"\n"
            replace_whole(self._folder, self._name, content + f"{line}\n".encode())

    def _content(self) -> bytes:
        return read_whole(self._folder, self._name) or b""

    def _parse(self, line: _Line) -> Finished:
        fields = [field.strip() for field in line.text.split("\t")]
        try:
            if len(fields) < 5:
                raise ProfnbError(f"it has {len(fields)} tab-separated field(s), not 5 or 6")
            finished = whole("the finish time", fields[1], 0, LAST_SECOND)
            epoch = whole("the epoch id", fields[3], 0, LAST_SECOND, step=60)
            if line.is_last and len(fields) == 5 and _is_cut_short(fields[4], epoch):
                raise ProfnbError("it is cut short in the checkpoint's epoch id")
            checkpoint = whole("the checkpoint's epoch id", fields[4] or 0, 0, LAST_SECOND, step=60)
        except ProfnbError as error:
            raise ProfnbError(f"{self._path}, line {line.number}: {error}. Mend or delete that line.") from None
        model_key = fields[5] if len(fields) > 5 else ""
        return Finished(fields[0], finished, fields[2], epoch, checkpoint, model_key)


def _is_cut_short(checkpoint_field: str, epoch: int) -> bool:
    return checkpoint_field != "0" and len(checkpoint_field) < len(str(epoch))


def _lines(content: bytes) -> list[_Line]:
    texts = content.decode("utf-8-sig", "replace").splitlines()
    numbered = [(number, text) for number, text in enumerate(texts, 1) if text.strip()]
    return [_Line(number, text, number == numbered[-1][0]) for number, text in numbered]
