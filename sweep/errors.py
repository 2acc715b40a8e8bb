"""Errors of our own. Bad input is instaparam_core.InputError."""

HOW_TO_RESUME = "No finished trial is lost. Mend that, and run the same command again to resume."


class SweepError(RuntimeError):
    """The input was sound, but the work failed. The message says why, and how to go on."""
