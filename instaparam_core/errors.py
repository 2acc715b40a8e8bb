"""The errors that callers tell apart."""


class InputError(ValueError):
    """A spec, flag or data file is wrong. The message says what, where, and what to do.

    Example:
        >>> import sweep
        >>> sweep.presets("digit")
        Traceback (most recent call last):
        instaparam_core.errors.InputError: digit: there is no such preset. Did you mean digits?
    """


class DivergedError(ArithmeticError):
    """A loss or a prediction is not finite. The same configuration would diverge again."""
