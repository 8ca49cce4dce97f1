"""What profnb raises and warns with."""


class ProfnbError(Exception):
    """A problem that the user can fix. The message names the file or argument, the cause and what to do."""


class ProfnbWarning(UserWarning):
    """The result is usable, but part of the input was left out."""
