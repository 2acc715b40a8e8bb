"""Errors of our own. Bad input is instaparam_core.InputError."""

HOW_TO_RESUME = "No finished trial is lost. Fix that, and run the same command again to resume."


class SweepError(RuntimeError):
    """The input was sound, but the work failed. The message says why, and how to go on.

    Example:
        >>> import sweep
        >>> sweep.train("digits", overrides={"params.graph_lr": 1e30}, quiet=True)
        Traceback (most recent call last):
        sweep.messages.errors.SweepError: Training diverged: ... Try a lower learning rate.
    """
