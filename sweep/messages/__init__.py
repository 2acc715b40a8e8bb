"""What any message needs: our errors, the formats of numbers, and the hiding of secrets."""

from sweep.messages.errors import HOW_TO_RESUME, SweepError
from sweep.messages.numbers import MISSING, counted, duration, listed, percent, size, value
from sweep.messages.secrets import redact
