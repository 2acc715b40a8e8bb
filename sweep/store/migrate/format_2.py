"""Presents a directory of format 2 (release 60f163c), or of format 1, as one of format 3.

A reader gets that in memory, and writes nothing. A writer upgrades the directory. Format 3's records have
other file names than the old ones, so they are written beside those, and the manifest then switches over in
one rename. A directory whose upgrade was killed is therefore whole, in one format or the other.
"""

import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import is_zipfile

from sweep.spec import RunSpec, read_stored_spec
from sweep.store.comparison import ComparisonDirectory, ComparisonRecord
from sweep.store.directory import Contents, SweepDirectory
from sweep.store.files import read_model, write_file
from sweep.store.migrate import format_1
from sweep.store.migrate.format_2_records import OldRun, OldTrial, SeedRun, checkpoint_owner
from sweep.store.migrate.format_2_specs import is_old, open_spec, upgraded_params, upgraded_spec
from sweep.store.migrate.format_2_training import is_split_otherwise, is_trained_otherwise
from sweep.store.migrate.format_2_weights import upgraded_state
from sweep.store.migrate.unrepeatable import FORMAT_2, marked_label, with_marks
from sweep.store.records import (
    FORMAT,
    ConfirmationRecord,
    Contender,
    Manifest,
    RunConfig,
    RunRecord,
    TrialRecord,
)

if TYPE_CHECKING:
    from instaparam_core.data.dataset import Dataset

_TIMEOUT = re.compile(r"it ran past search\.trial_timeout_seconds, which is (\S+)")
_OLD_FILES = (
    "trials/[0-9]*.json",
    "confirm/trial-*-seed-*",
    "confirmation.json",
    "confirmations/[0-9]*.json",
    "checkpoints/trial-*.checkpoint",
    "checkpoints/pretraining-????????????.checkpoint",
)


class _UpgradedManifest(Manifest):
    has_old_files: bool = False
    """Whether an upgrade has yet to delete the records that it has replaced."""


def in_format_3(directory: SweepDirectory, dataset: "Dataset | None" = None) -> Contents:
    if is_old(directory):
        with suppress(FileNotFoundError):
            contents = _OldSweep(directory, dataset).contents
            if is_old(directory):  # or a launch has upgraded it meanwhile, and has deleted old files
                return contents
    return directory.read()


def comparison_record_of(directory: ComparisonDirectory) -> ComparisonRecord:
    """A comparison's manifest, in any format."""
    record = directory.read()
    for cell in record.cells if record.format < FORMAT else ():
        if "graph_lr" in cell.fixed and "lr" in in_format_3(directory.sweep(cell.sweep)).spec.params:
            cell.fixed[cell.fixed.index("graph_lr")] = "lr"
    return record


def stored_state(directory: SweepDirectory, run: RunRecord) -> dict[str, Any] | None:
    """The checkpoint of a trial's main run, if the directory has it."""
    from sweep.store.checkpoints import Checkpoints  # here, so that `status` starts without torch

    if is_old(directory):
        return _OldSweep(directory, None).checkpoint(run.name)
    return Checkpoints(str(directory.checkpoints)).load(run.name, run.checkpoint_owner)


def upgrade_format(directory: SweepDirectory, dataset: "Dataset") -> None:
    """Rewrites an old directory in format 3. Its lock must be held. Its unfinished runs will start over."""
    if is_old(directory):
        _OldSweep(directory, dataset).write()
    manifest = _UpgradedManifest.model_validate_json(directory.manifest_file.read_bytes())
    if manifest.has_old_files:  # also after a kill that followed the switch
        for file in (file for pattern in _OLD_FILES for file in directory.path.glob(pattern)):
            file.unlink()
        with suppress(OSError):
            (directory.path / "confirm").rmdir()
        directory.write_manifest(directory.read_manifest())


class _OldSweep:
    """An old directory, read once."""

    def __init__(self, directory: SweepDirectory, dataset: "Dataset | None") -> None:
        self._directory, self._dataset = directory, dataset
        self._manifest = directory.read_manifest()
        document, _ = open_spec(directory.spec_file)
        self._spec = read_stored_spec(document).changed(method_folder=directory.path)
        self._runs: dict[str, RunRecord] = {}
        self._main_runs: dict[str, tuple[int, OldRun]] = {}
        """By its new name: the trial's number, and the old record."""
        self._uncopied: set[str] = set()
        self._unrepeatable: set[str] = set()
        self._fresh_names: dict[str, str] = {}
        """The new name of each run on a fresh seed, by its old one."""

        advice = "Delete it, and the run is made again when you resume."
        old_trials = (read_model(file, OldTrial, advice) for file in directory.trials.glob("[0-9]*.json"))
        by_number = {trial.number: trial for trial in old_trials}
        trials = {number: self._trial(by_number[number]) for number in sorted(by_number)}
        code = directory.inferred_code(run for run in self._runs.values() if run.versions)
        confirmations = self._old_confirmations()
        for file in sorted(directory.path.glob("confirm/trial-*.json")):
            if (old := read_model(file, SeedRun, advice)).trial in trials:
                trials[old.trial].fresh_runs.append(self._fresh_run(file.stem, old, confirmations))
        for name, run in self._runs.items():
            if not run.versions:  # it got its label only once it began
                self._runs[name] = run.changed(config=run.config.changed(code=code.labels[0]))
        contents = Contents(
            manifest=self._manifest.changed(format=FORMAT),
            spec=self._spec,
            trials=list(trials.values()),
            runs=self._runs,
            confirmations=[
                record.changed(turn=turn, contenders=[*map(self._contender, record.contenders)])
                for turn, record in enumerate(confirmations, start=1)
            ],
            code=code.model_copy(update={"uncopied": sorted(self._uncopied)}),
        )
        self.contents = with_marks(contents, self._unrepeatable, FORMAT_2, keep_ranked=True)

    def write(self) -> None:
        from sweep.store.checkpoints import Checkpoints

        directory, contents = self._directory, self.contents
        checkpoints = Checkpoints(str(directory.checkpoints))
        for run in contents.runs.values():
            directory.write_run(run)
            if run.state == "complete" and (state := self.checkpoint(run.name)):
                checkpoints.save(run.name, run.checkpoint_owner, state)
        for old_name, name in self._fresh_names.items():
            if (file := self._predictions_file(old_name)).exists():
                write_file(directory.predictions_file(name), file.read_bytes())
        for trial in contents.trials:
            directory.write_trial(trial)
        for record in contents.confirmations:
            directory.write_confirmation(record)
        directory.write_code(contents.code)
        directory.write_spec(contents.spec)  # `upgraded_spec` leaves it as it is, should this be done again
        directory.write_manifest(_UpgradedManifest(**dict(contents.manifest), has_old_files=True))

    def checkpoint(self, name: str) -> dict[str, Any] | None:
        from sweep.store.checkpoints import Checkpoints

        if name not in self._main_runs:
            return None
        (number, old), spec = self._main_runs[name], self._spec
        owner = checkpoint_owner(spec, old)
        state = Checkpoints(str(self._directory.checkpoints)).load(f"trial-{number}", owner)
        if state is None or state["trainer"]["tasks_done"] < len(self._manifest.task_classes):
            return None
        return {"trainer": upgraded_state(str(spec.method), old.params, state["trainer"]), "predictions": []}

    def _trial(self, old: OldTrial) -> TrialRecord:
        spec, names, runs = self._spec, [], old.all_runs(self._spec.seed)
        for run in runs:
            full = spec.run(params=upgraded_params(str(spec.method), run.params), seed=run.seed)
            cut = full.shortened(run.samples_per_task)
            cut = cut.changed(data=cut.data.changed(validation_per_task=None))  # it was scored on all
            config = self._config(cut, run, short=bool(run.samples_per_task))
            names.append(self._add(config, run, full))
            if (run.samples_per_task, run.seed) == (None, spec.seed):
                self._main_runs[names[-1]] = (old.number, run)
        return TrialRecord(
            number=old.number,
            params=upgraded_params(str(spec.method), old.params),
            space=self._space_digests.get(old.space, old.space),
            runs=names,
            error=None if runs else old.error,
            created_at=old.created_at,
            pruned_at=old.ended_at if old.state == "pruned" else None,
        )

    def _fresh_run(self, old_name: str, old: SeedRun, confirmations: list[ConfirmationRecord]) -> str:
        """Its record lacks its stream, which the confirmation that names it has."""
        naming = (r for r in confirmations for c in r.contenders for run in c.runs if run.name == old_name)
        record = max(naming, key=lambda record: record.test_fingerprint is not None, default=None)
        spec = record.settings if record else self._spec
        run = spec.run(params=upgraded_params(str(spec.method), old.params), seed=old.seed).on_whole_stream()
        if old.class_order_seed != spec.data.class_order_seed:
            run = run.with_class_order(old.class_order_seed)
        # Without a confirmation, its stream is not known for sure. It stays on view, and matches no request.
        test_fingerprint = (record and record.test_fingerprint) or old_name
        config = self._config(run, old, test_fingerprint=test_fingerprint)
        self._fresh_names[old_name] = self._add(config, old, run)
        return self._fresh_names[old_name]

    def _config(self, run: RunSpec, old: OldRun, **others: Any) -> RunConfig:
        return RunConfig.of(
            run, code=old.method_code, data_fingerprint=self._manifest.data_fingerprint, **others
        )

    def _add(self, config: RunConfig, old: OldRun, full: RunSpec) -> str:
        """Returns the run's name. `full` is its spec before a race has shortened it."""
        is_repeatable = not (self._none_is_repeatable or is_trained_otherwise(full, old.params))
        name = (
            config if is_repeatable else config.changed(code=marked_label(config.code, FORMAT_2))
        ).digest()
        self._uncopied.update(old.uncopied)
        if name in self._runs:  # the old formats could train a run twice, and each result is kept
            name += f"-{len(self._runs)}"
        if not is_repeatable:
            self._unrepeatable.add(name)
        timeout = _TIMEOUT.match(old.error or "")
        self._runs[name] = RunRecord(
            name=name,
            config=config,
            exceeded_seconds=timeout and timeout[1],
            **{
                key: getattr(old, key)
                for key in OldRun.model_fields.keys() - {"params", "method_code", "uncopied"}
            },
        )
        return name

    @cached_property
    def _space_digests(self) -> dict[str, str]:
        """The digest of the sweep's space, by the one that it had while its rate was called `graph_lr`."""
        space = {"graph_lr" if name == "lr" else name: entry for name, entry in self._spec.space.items()}
        return {self._spec.changed(space=space).space_digest: self._spec.space_digest}

    @cached_property
    def _none_is_repeatable(self) -> bool:
        if format_1.evaluated_in_training_mode(self._directory):
            return True
        if self._dataset is None or self._dataset.fingerprint() != self._manifest.data_fingerprint:
            return False
        return is_split_otherwise(self._dataset, self._spec.data)

    def _old_confirmations(self) -> list[ConfirmationRecord]:
        """The one in use comes last."""
        path = self._directory.path
        files = [*sorted(path.glob("confirmations/[0-9]*.json")), *path.glob("confirmation.json")]
        records = [read_model(file, ConfirmationRecord, "Delete it, and confirm again.") for file in files]
        current = [
            record for record in records if record is records[-1] or record.number != records[-1].number
        ]
        return [record.changed(spec=upgraded_spec(record.spec)) for record in current]

    def _contender(self, old: Contender) -> Contender:
        runs = [run.changed(name=self._fresh_names.get(run.name, run.name)) for run in old.runs]
        params = upgraded_params(str(self._spec.method), old.params)
        return old.changed(params=params, runs=runs, test_images=self._test_images(old))

    def _test_images(self, contender: Contender) -> list[int]:
        """They were not counted, but the matrix's last row has a prediction for each."""
        run = contender.runs[0]
        if run.test is None or not is_zipfile(file := self._predictions_file(run.name)):
            return []
        import numpy as np  # here, so that `status` starts without it

        tasks = len(run.test.accuracy_matrix)
        with np.load(file) as cells:
            return [len(cells[f"arr_{tasks * (tasks - 1) // 2 + task}"]) for task in range(tasks)]

    def _predictions_file(self, old_name: str) -> Path:
        return self._directory.path / "confirm" / f"{old_name}.npz"
