"""What is worked out from a sweep's records: the ranking, estimates, the verdict, what the verbs return."""

from sweep.results.snapshot import Results
