"""How many runs a worker's GPU takes at a time."""

from dataclasses import dataclass

MOST_RUNS = 16
"""On one card."""
RUNS_A_PROCESS = 4
"""The steps of one process overlap on the card. While it captures, evaluates or saves, the others go on."""
_USABLE = 0.8  # of the free memory, since a run may grow after its first task
_BYTES_OF_A_PROCESS = 2**30  # a CUDA context with its libraries' kernels, which torch does not count


@dataclass
class Room:
    """The default is that of a worker on a CPU, which has one run."""

    most_runs: int = 1
    cores: int = 1
    """How many processes it may keep busy."""
    share: float = 1.0
    """Of the card."""
    _free_bytes: int = 0
    _largest_run: int = 0

    @property
    def runs(self) -> int:
        """Until a run has been measured, there is room for one."""
        fitting = _USABLE * self._free_bytes / self._largest_run if self._largest_run else 1
        return max(1, min(self.most_runs, int(fitting)))

    def measured(self, run_bytes: int, free_bytes: int, *, alone: bool) -> None:
        """`free_bytes` is what the card had free when the run's process began."""
        self._free_bytes = max(self._free_bytes, free_bytes)
        of_its_process = _BYTES_OF_A_PROCESS // (1 if alone else RUNS_A_PROCESS)
        self._largest_run = max(self._largest_run, run_bytes + of_its_process)
