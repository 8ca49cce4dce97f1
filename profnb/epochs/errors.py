"""What the loader raises."""

from profnb.errors import ProfnbError


class EpochError(ProfnbError):
    """An epoch could not be listed or read, or its files changed after it was delivered."""


class EpochTimeout(ProfnbError, TimeoutError):
    """An epoch was not ready in time."""


class DatasetClosed(ProfnbError):
    """The dataset was used after `close`."""


class Refused(ProfnbError):
    """A read that no retry can help: it is past a limit, or needs a converter."""


class UnknownSource(ProfnbError, KeyError):
    __str__ = ProfnbError.__str__  # KeyError's would quote the message


class SettingError(ProfnbError):
    """A wrong value. A config reader replaces `setting` by the key as the file spells it."""

    def __init__(self, setting: str, problem: str) -> None:
        super().__init__(setting, problem)
        self.setting, self.problem = setting, problem

    def __str__(self) -> str:
        return f"{self.setting} {self.problem}"
