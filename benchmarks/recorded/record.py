"""Records the tables: python -m benchmarks.recorded.record WORK_FOLDER --cifar10 FILE.npz

It takes about three core-hours. Finished runs are kept in the folder, so it goes on where it was stopped.
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import torch

from benchmarks.recorded.problems import CONFIGURATIONS, LENGTHS, PROBLEMS, SEEDS, SET_ASIDE
from benchmarks.recorded.table import TABLES
from instaparam_core.config import DataConfig
from instaparam_core.data.dataset import Dataset
from instaparam_core.data.sources import load_dataset
from instaparam_core.errors import DivergedError
from sweep.runner.training import build_trainer
from sweep.spec import trial_params


@cache
def _dataset(data: DataConfig) -> Dataset:
    return load_dataset(data).without_test()


def _record(folder: Path, sources: dict[str, DataConfig], name: str, configuration: int) -> None:
    """Trains one configuration at every length and seed. The rows after a divergence stay NaN."""
    file = folder / f"{name}-{configuration}.npz"
    if file.exists():
        return
    torch.set_num_threads(1)
    problem = PROBLEMS[name]
    spec = problem.spec()
    params, tasks = trial_params(spec, problem.configurations()[configuration]), spec.data.tasks
    accuracies = np.full((len(LENGTHS), SEEDS, tasks, tasks), np.nan)
    seconds = np.zeros((len(LENGTHS), SEEDS, tasks))
    for seed, (length, images) in product(range(SEEDS), enumerate(LENGTHS)):
        run = spec.run(params=params, seed=seed, data=spec.data.changed(samples_per_task=images))
        dataset, started = _dataset(sources[problem.source]), time.process_time()
        trainer = build_trainer(run, dataset)
        for task in range(tasks):
            try:
                trainer.step()
            except DivergedError:
                break
            finally:
                seconds[length, seed, task:] = time.process_time() - started
            accuracies[length, seed, task, : task + 1] = trainer.measurements.validation[-1]
    np.savez(file, accuracies=accuracies, seconds=seconds)


def _pack(folder: Path, name: str) -> None:
    parts = [np.load(folder / f"{name}-{configuration}.npz") for configuration in range(CONFIGURATIONS)]
    TABLES.mkdir(exist_ok=True)
    np.savez_compressed(
        TABLES / f"{name}.npz",
        accuracies=np.stack([part["accuracies"] for part in parts]).astype(np.float32),
        seconds=np.stack([part["seconds"] for part in parts]).round(2).astype(np.float32),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cifar10", help="a .npz copy; by default it is downloaded")
    parser.add_argument("--fashion-mnist", help="where torchvision keeps it")
    arguments = parser.parse_args()
    sources = {
        "cifar10": DataConfig(source="npz" if arguments.cifar10 else "cifar10", path=arguments.cifar10),
        "fashion_mnist": DataConfig(source="fashion_mnist", path=arguments.fashion_mnist),
    }
    arguments.folder.mkdir(parents=True, exist_ok=True)
    cells = sorted(product(PROBLEMS, range(CONFIGURATIONS)), key=lambda cell: (cell[0] == SET_ASIDE, cell[1]))
    with ProcessPoolExecutor() as pool:
        list(pool.map(partial(_record, arguments.folder, sources), *zip(*cells, strict=True)))
    for name in PROBLEMS:
        _pack(arguments.folder, name)


if __name__ == "__main__":
    main()
