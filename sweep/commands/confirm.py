"""Trains the leaders and trial 0 on fresh seeds, stores the winner, and only then scores test data.

A test matrix needs the model as it was after each task. So each run keeps its predictions for
the test images, and none is compared with a label until the choice is on disk.
"""

from dataclasses import replace

from instaparam_core.data.dataset import Dataset
from instaparam_core.errors import InputError
from instaparam_core.measurements import Measurements
from instaparam_core.metrics import Looks, Scores, needs_two_tasks
from instaparam_core.training.evaluation import add_accuracies
from sweep.commands.launch import Launch
from sweep.messages import SweepError, counted
from sweep.results import Confirmation, Results, confirmation_of
from sweep.results.estimates import values_by_seed
from sweep.results.objective import Point, standings_in
from sweep.runner.jobs import Job
from sweep.runner.training import stream_of
from sweep.search.fresh_seeds import SeedSchedule, seed_jobs
from sweep.spec import Overrides, Spec, load_spec, require_only
from sweep.store.directory import SweepDirectory
from sweep.store.predictions import read_predictions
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
) -> Confirmation:
    spec = _overridden(directory, overrides)
    launch.check(spec, directory)
    with directory.locked():
        results = replace(Results.of(directory, live=False), live=True)
        if not any(spec.objective.metric in trial.means for trial in results.complete.values()):
            lacking = f" with a value of {spec.objective.metric}" if results.complete else ""
            raise SweepError(f"No trial has completed{lacking}, so there is nothing to confirm.")
        dataset = launch.dataset(spec.data)
        require_same_data(directory, spec.data, dataset.fingerprint())
        stream_of(spec.run(), dataset)  # refuses overrides that do not fit the data

        numbers = dict.fromkeys([*results.standings.order[:top], 0])
        test_fingerprint = dataset.fingerprint("test")
        inputs = f"{directory.method_code()} {test_fingerprint}"
        runs = {number: spec.run(params=results.trials[number].params) for number in numbers}
        jobs = {n: seed_jobs(n, run, seeds, fresh_class_orders, inputs) for n, run in runs.items()}
        checkpoints = launch.checkpoints(directory, results.manifest.id)
        queue = [(number, jobs[number][index]) for index in range(seeds) for number in numbers]

        view = launch.view
        with launch.mirrored(directory) as mirror:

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
            launch.run(schedule, spec, dataset, checkpoints)

            choice = _choose(schedule.results, spec, jobs)
            directory.write_confirmation(choice)
            tested = [
                _contender(schedule.results, c.trial, jobs[c.trial], dataset) for c in choice.contenders
            ]
            outcome = choice.model_copy(update={"contenders": tested, "test_fingerprint": test_fingerprint})
            directory.write_confirmation(outcome)
    errors = [next((run.error for run in c.runs if run.error), None) for c in outcome.contenders]
    if all(errors):
        raise SweepError(f"Every trial failed on some seed. Trial {outcome.contenders[0].trial}: {errors[0]}")
    confirmation = confirmation_of(replace(results, confirmation=outcome))
    assert confirmation is not None
    return confirmation


def _overridden(directory: SweepDirectory, overrides: Overrides) -> Spec:
    require_only(
        overrides, ("data", "protocol", "objective", "resources", "search.max_concurrent"), "confirm"
    )
    spec = load_spec(directory.spec_file, overrides, searching=False)
    metric = spec.objective.metric
    if not spec.data.validation:
        raise InputError("--set: confirm chooses on validation, so it needs that split.")
    if needs_two_tasks(metric) and spec.data.tasks <= spec.protocol.first_scored_task:
        raise InputError(f"--set: confirm chooses by {metric}, so it needs two tasks.")
    return spec.changed(protocol=spec.protocol.changed(tune_tasks=None))


def _choose(results: Results, spec: Spec, jobs: dict[int, list[Job]]) -> ConfirmationRecord:
    contenders = {number: _contender(results, number, own, None) for number, own in jobs.items()}
    runs = {
        number: [Point.of(values or {}, spec.objective) for values in values_by_seed(contender, "validation")]
        for number, contender in contenders.items()
    }
    ranks = standings_in(spec, runs)
    ranked = [contenders[number] for number in dict.fromkeys([*ranks.order, *contenders])]
    return ConfirmationRecord(
        winner=ranks.best,
        contenders=ranked,
        spec=spec.model_dump(mode="json"),
        sweep_best=results.standings.best,
    )


def _contender(results: Results, number: int, jobs: list[Job], test_data: Dataset | None) -> Contender:
    """A trial's runs on fresh seeds. Test scores are computed only when `test_data` is given."""

    def result(job: Job) -> SeedResult:
        run = results.seed_runs[job.name]
        return SeedResult(
            name=job.name,
            validation=run.final_scores,
            test=_test_scores(results, job, test_data) if test_data and run.final_scores else None,
            cpu_seconds=run.measurements.cpu_seconds,
            other_values=run.other_values if run.final_scores else {},
            **run.model_dump(include={"seed", "class_order_seed", "error"}),
        )

    return Contender(trial=number, params=results.trials[number].params, runs=[result(job) for job in jobs])


def _test_scores(results: Results, job: Job, dataset: Dataset) -> Scores:
    joint = results.seed_runs[job.name].measurements.joint
    measured, predicted = (
        Measurements(looks={"test": Looks(joint=joint)}),
        results.directory.predictions_file(job.name),
    )
    add_accuracies(measured, stream_of(job.run, dataset), "test", read_predictions(predicted))
    return measured.scores("test", job.run.protocol.first_scored_task)
