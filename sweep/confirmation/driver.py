"""Trains the contenders, stores the winner by validation, and only then scores test data.

A test matrix needs the model as it was after each task. So each run keeps its predictions for
the test images, and none is compared with a label until the choice is on disk.
"""

from dataclasses import replace
from statistics import fmean

from instaparam_core.data.dataset import Dataset
from instaparam_core.data.sources import load_dataset
from instaparam_core.data.stream import TaskStream
from instaparam_core.errors import InputError
from instaparam_core.evaluation import accuracies
from instaparam_core.metrics import Scores, score
from sweep.confirmation.schedule import SeedSchedule, seed_jobs
from sweep.display.figures import counted
from sweep.errors import SweepError
from sweep.launch import Launch
from sweep.objective import Figures, standings
from sweep.results import Results
from sweep.runner.jobs import Job
from sweep.spec import Spec, load_spec, spec_document
from sweep.spec.overrides import Overrides, require_only
from sweep.store.directory import SweepDirectory, read_arrays
from sweep.store.records import ConfirmationRecord, Contender, SeedRecord, SeedResult
from sweep.store.resuming import require_same_data


def run_confirmation(
    directory: SweepDirectory,
    launch: Launch,
    *,
    top: int,
    seeds: int,
    fresh_class_orders: bool,
    overrides: Overrides,
) -> ConfirmationRecord:
    spec = _overridden(directory, overrides)
    launch.check(spec, directory)
    with directory.locked():
        results = replace(Results.of(directory, live=False), live=True)
        if not results.standings.order:
            raise SweepError("No trial has completed, so there is nothing to confirm.")
        dataset = load_dataset(spec.data)
        require_same_data(directory, spec, dataset.fingerprint())
        TaskStream(dataset, spec.data, spec.protocol, spec.seed)  # refuses overrides that do not fit the data

        numbers = dict.fromkeys([*results.standings.order[:top], 0])
        inputs = f"{directory.method_code()} {dataset.fingerprint('test')}"
        jobs = {n: seed_jobs(spec, results.trials[n], seeds, fresh_class_orders, inputs) for n in numbers}
        checkpoints = launch.checkpoints(directory, results.manifest.id)
        queue = [(number, jobs[number][index]) for index in range(seeds) for number in numbers]

        with launch.watched(directory) as (view, mirror):

            def on_change(results: Results, run: SeedRecord) -> None:
                mirror.show(results)
                runs = [results.seed_runs[job.name] for _, job in queue if job.name in results.seed_runs]
                done = sum(
                    1 if r.finished else len(r.measurements.validation) / spec.data.tasks for r in runs
                )
                view.update(
                    f"{sum(r.finished for r in runs)} of {counted(len(queue), 'run')}", done / len(queue)
                )
                if run.finished:
                    view.event(f"trial {run.trial}, seed {run.seed}: {run.error or run.state}")

            view.say(f"Confirming trials {', '.join(map(str, numbers))} on {seeds} fresh seeds")
            schedule = SeedSchedule(results, queue, checkpoints, on_change)
            launch.run(schedule, spec, dataset, checkpoints, view)

            choice = _choose(schedule.results, spec, jobs)
            directory.write_confirmation(choice)
            outcome = _with_test_scores(choice, directory, jobs, dataset)
            directory.write_confirmation(outcome)
    errors = [next((run.error for run in c.runs if run.error), None) for c in outcome.contenders]
    if all(errors):
        raise SweepError(f"Every trial failed on some seed. Trial {outcome.contenders[0].trial}: {errors[0]}")
    return outcome


def _overridden(directory: SweepDirectory, overrides: Overrides) -> Spec:
    require_only(
        overrides, ("data", "protocol", "objective", "resources", "search.max_concurrent"), "confirm"
    )
    spec = load_spec(directory.spec_file, overrides, searching=False)
    if not spec.data.validation or spec.data.tasks <= spec.protocol.first_scored_task:
        raise InputError(
            "--set: confirm chooses by forgetting on validation, so it needs that split and two tasks."
        )
    return spec.model_copy(update={"protocol": spec.protocol.model_copy(update={"tune_tasks": None})})


def _choose(results: Results, spec: Spec, jobs: dict[int, list[Job]]) -> ConfirmationRecord:
    contenders, means = {}, {}
    for number, own in jobs.items():
        runs = {job.name: results.seed_runs[job.name] for job in own}
        contenders[number] = Contender(
            trial=number,
            params=results.trials[number].params,
            runs=[
                SeedResult(
                    name=name,
                    seed=run.seed,
                    class_order_seed=run.class_order_seed,
                    validation=run.scores if run.state == "complete" else None,
                    test=None,
                    error=run.error,
                    cpu_seconds=run.measurements.cpu_seconds,
                )
                for name, run in runs.items()
            ],
        )
        if all(run.state == "complete" for run in runs.values()):
            by_figure = zip(*(Figures.of(run.scores) for run in runs.values()), strict=True)
            means[number] = Figures(*map(fmean, by_figure))
    ranks = standings(means, spec.objective)
    return ConfirmationRecord(
        winner=ranks.best,
        contenders=[contenders[number] for number in dict.fromkeys([*ranks.order, *contenders])],
        spec=spec_document(spec),
        sweep_best=results.standings.best,
    )


def _with_test_scores(
    choice: ConfirmationRecord, directory: SweepDirectory, jobs: dict[int, list[Job]], dataset: Dataset
) -> ConfirmationRecord:
    def test_scores(job: Job) -> Scores:
        stream = TaskStream(dataset, job.spec.data, job.spec.protocol, job.spec.seed)
        cells = iter(read_arrays(directory.guesses_file(job.name)))
        rows = [[next(cells) for _ in range(task + 1)] for task in range(len(stream.tasks))]
        return score([accuracies(stream, "test", row) for row in rows], stream.first_scored_task)

    def tested(contender: Contender) -> Contender:
        runs = [
            run.model_copy(update={"test": test_scores(job)}) if run.validation else run
            for run, job in zip(contender.runs, jobs[contender.trial], strict=True)
        ]
        return contender.model_copy(update={"runs": runs})

    contenders = [tested(contender) for contender in choice.contenders]
    return choice.model_copy(
        update={"contenders": contenders, "test_fingerprint": dataset.fingerprint("test")}
    )
