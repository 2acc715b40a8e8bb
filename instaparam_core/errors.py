"""The errors that callers tell apart, and where in a user's code an error arose."""

import traceback

from instaparam_core.ownership import is_users_file


class InputError(ValueError):
    """A spec, flag or data file is wrong. The message says what, where, and what to do.

    Example:
        >>> import sweep
        >>> sweep.presets("digit")
        Traceback (most recent call last):
        instaparam_core.errors.InputError: digit: there is no such preset. Did you mean digits?
    """


class ConflictError(ValueError):
    """Raised by a validator: the parameter `name` is right by itself, but does not go with the others."""

    def __init__(self, name: str, problem: str) -> None:
        super().__init__(name, problem)
        self.name = name

    def __str__(self) -> str:
        return " ".join(self.args)


class DivergedError(ArithmeticError):
    """A loss or a prediction is not finite. The same configuration would diverge again."""


def users_line(error: BaseException) -> str:
    """The innermost line of a user's code that the error passed through, to go below a message."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users_file(frame.filename)]
    return f"\n  {frames[-1].filename}:{frames[-1].lineno}: {frames[-1].line}" if frames else ""
