"""When a run whose process has died is started again, and when it fails."""

from dataclasses import dataclass

from sweep.runner.jobs import Progress

RESTARTS = 3
"""How often a run is started again without having got any further."""
_EXCUSED_RESTARTS = 20
"""After stops that are no fault of the run. It is bounded only since a run may be stopping itself."""


@dataclass
class Deaths:
    """Those of one run, since it last got further than ever before."""

    count: int = 0
    _excused: int = 0
    _most_tasks: int = 0

    def note(self, progress: Progress) -> None:
        tasks = len(progress.measurements.validation) if progress.measurements else 0
        if tasks > self._most_tasks:
            self.count, self._excused, self._most_tasks = 0, 0, tasks

    def add(self, *, excused: bool = False) -> bool:
        """Whether the run is to be started again."""
        self.count += not excused
        self._excused += excused
        return self.count <= RESTARTS and self._excused <= _EXCUSED_RESTARTS

    def __str__(self) -> str:
        return f"{self.count + self._excused} times without getting further"
