"""Which workers a cluster's autoscaler may add. Ray has no call for that, so its settings are read."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import psutil
import yaml
from ray._private import worker


@dataclass(frozen=True)
class WorkerKind:
    name: str
    resources: dict[str, float]
    """Empty when they are known only once such a node has joined, as with a lab's machines."""
    max_workers: int


@dataclass(frozen=True)
class Autoscaler:
    """The default stands for a cluster that has none."""

    kinds: tuple[WorkerKind, ...] = ()
    max_workers: int = 0

    @classmethod
    def of(cls, config: dict[str, Any]) -> Self:
        """From a cluster file, as `ray up` completes it and leaves it on the head."""
        limit = config.get("max_workers", 0)
        kinds = (
            WorkerKind(name, kind.get("resources") or {}, kind.get("max_workers", limit))
            for name, kind in config.get("available_node_types", {}).items()
        )
        return cls(tuple(kinds), limit)


def find_autoscaler() -> Autoscaler:
    """Runs in a worker on the head."""
    if "RAY_USAGE_STATS_KUBERAY_IN_USE" in os.environ:  # its limits are kept in Kubernetes
        return Autoscaler((WorkerKind("a pod", {}, sys.maxsize),), sys.maxsize)
    assert worker.global_worker.node is not None
    logs_folder = worker.global_worker.node.get_logs_dir_path()  # tells this cluster's processes from others'
    for process in psutil.process_iter(["cmdline"]):
        options = dict(word.partition("=")[::2] for word in process.info["cmdline"] or ())
        if options.get("--logs-dir") == logs_folder and (file := options.get("--autoscaling-config")):
            config = Path(process.cwd(), Path(file).expanduser())
            return Autoscaler.of(yaml.safe_load(config.read_text(encoding="utf-8")))
    return Autoscaler()
