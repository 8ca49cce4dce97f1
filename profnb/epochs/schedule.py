"""Epoch arithmetic. An epoch is the window [T, T+E) of data time, and its id is T in Unix seconds."""

from __future__ import annotations

import numbers
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone

import numpy as np
import pandas as pd

from profnb.epochs.errors import SettingError
from profnb.epochs.settings import shown, whole
from profnb.errors import ProfnbError

EpochLike = int | str | datetime | date | np.datetime64

DAY = 86_400
YEAR = 366 * DAY
LAST_SECOND = 9_000_000_000  # in the year 2255; later times overflow int64 nanoseconds


def zone_seconds(setting: str, value: object) -> int:
    """An offset east of UTC, checked."""
    return whole(setting, value, -14 * 3600, 14 * 3600, step=60)


def slice_starts(begin: int, epoch_seconds: int, slice_seconds: int) -> range:
    """Start times of the slices that start in [begin, begin + epoch_seconds)."""
    return range(-(-begin // slice_seconds) * slice_seconds, begin + epoch_seconds, slice_seconds)


def data_num_for_train(begin: EpochLike, epoch_seconds: int, slice_seconds: int) -> int:
    """How many slices the epoch that starts at `begin` owns. A date without a zone is in UTC."""
    return len(
        slice_starts(
            Schedule(60).instant(begin),
            whole("epoch_seconds", epoch_seconds, 0, LAST_SECOND),
            whole("slice_seconds", slice_seconds, 1, LAST_SECOND),
        )
    )


def _as_date(words: str) -> pd.Timestamp | None:
    """Reads labels, directory names and dates, but none such as 01/02/2019 whose order is in doubt."""
    if hourly_label := re.fullmatch(r"(\d{8}) delta-(\d\d)", words):
        words = "T".join(hourly_label.groups())
    words = re.sub(r" delta-\d+$", "", words)
    words = re.sub(r"^(\d{8})[/_ -]?(\d\d|\d{4}|\d{6})$", r"\1T\2", words)  # 20190813/0015
    words = re.sub(r"^(\d{4})年(\d\d?)月(\d\d?)日", r"\1-\2-\3 ", words).strip()
    year_is_first = re.match(r"(19|2\d)\d\d(\D|\d{4}(T|$))", words)
    month_is_named = re.search(r"[A-Za-z]{3}.*\b\d{4}\b", words)
    if year_is_first or month_is_named:
        with suppress(ValueError, OverflowError):
            return pd.Timestamp(words)
    return None


@dataclass
class Schedule:
    """The grid of epochs: their length, and the zone that their labels and dates are in."""

    epoch_seconds: int
    time_zone_seconds: int = 0
    hourly: bool = False  # label epochs as HourlyEpochAccessor does

    def __post_init__(self) -> None:
        self.epoch_seconds = whole("epoch_seconds", self.epoch_seconds, 60, YEAR, step=60)
        self.time_zone_seconds = zone_seconds("time_zone_seconds", self.time_zone_seconds)
        if self.hourly and self.epoch_seconds != 3600:
            raise SettingError("epoch_seconds", f"must be 3600 for hourly epochs, not {self.epoch_seconds}")
        self.zone = timezone(timedelta(seconds=self.time_zone_seconds))

    def instant(self, when: EpochLike) -> int:
        """Unix seconds of an id, a datetime, or a date string or label. Without a zone it is in this schedule's."""
        if isinstance(when, str):
            when = self._parse(when)
        if isinstance(when, date | np.datetime64) and not pd.isna(when):
            stamp = pd.Timestamp(when)
            when = (stamp if stamp.tzinfo else stamp.tz_localize(self.zone)).timestamp()
        if isinstance(when, bool) or not isinstance(when, numbers.Real) or not 0 <= float(when) <= LAST_SECOND:
            raise ProfnbError(
                f"{shown(when)} is not an epoch. Give Unix seconds, a datetime or a date such as '2019-08-13 00:15'."
            )
        return int(float(when))

    def _parse(self, written: str) -> int | datetime:
        stamp = _as_date(written.strip())
        if written.strip().isdecimal() and len(written.strip()) <= 10:
            number = int(written)
            if stamp is None:
                return number
            if number > 10**9 and number % self.epoch_seconds == 0:
                raise ProfnbError(f"{shown(written)} is both an epoch id and a date. Give an int, or write {stamp}.")
        if stamp is None:
            raise ProfnbError(f"Cannot read {shown(written)} as a date. Write the year first: '2019-08-13 00:15'.")
        return stamp

    def containing(self, when: EpochLike) -> int:
        """Id of the epoch that holds a moment."""
        return self.instant(when) // self.epoch_seconds * self.epoch_seconds

    def epoch_id(self, when: EpochLike) -> int:
        """Id of the epoch that starts exactly at `when`."""
        epoch = self.containing(when)
        if epoch != self.instant(when):
            after = epoch + self.epoch_seconds
            raise ProfnbError(
                f"No epoch starts at {when}: an epoch id is a multiple of train_time_interval, {self.epoch_seconds} s. "
                f"The nearest are {epoch} ({self.start(epoch)}) and {after} ({self.start(after)})."
            )
        return epoch

    def next(self, epoch: EpochLike) -> int:
        """The following epoch. Id 0 means a fresh start, which today's UTC midnight follows."""
        current = self.epoch_id(epoch)
        return current + self.epoch_seconds if current else self.containing(int(time.time()) // DAY * DAY)

    def start(self, epoch: EpochLike) -> datetime:
        return datetime.fromtimestamp(self.instant(epoch), self.zone)

    def delta(self, epoch: EpochLike) -> int:
        """Position of the epoch in its day, from 0."""
        return (self.epoch_id(epoch) + self.time_zone_seconds) % DAY // self.epoch_seconds

    def is_last(self, epoch: EpochLike) -> bool:
        """Whether the epoch closes a day: delta 0, or 23:00 UTC for hourly epochs."""
        return self.epoch_id(epoch) % DAY == 23 * 3600 if self.hourly else self.delta(epoch) == 0

    def label(self, epoch: EpochLike) -> str:
        start = self.start(self.epoch_id(epoch))
        return f"{start:%Y%m%d delta-%H}" if self.hourly else f"{start:%Y%m%d%H%M} delta-{self.delta(epoch)}"

    def times(self, unix_seconds: pd.Series) -> pd.Series:
        """A column of Unix seconds as datetimes in this schedule's zone."""
        return pd.to_datetime(unix_seconds, unit="s", utc=True).dt.tz_convert(self.zone)
