"""Presents what formats 1 and 2 stored or exported as format 3.

A reader gets that in memory, and writes nothing. A writer upgrades the directory. Format 3's records have
other file names than the old ones, so they are written beside those, and the manifest then switches over in
one rename. A directory whose upgrade was killed is therefore whole, in one format or the other.

Both formats kept a trial and its run in one record, with a race's runs nested in it, and the runs on fresh
seeds apart. Format 1 also split every data set by class, kept only the high byte of 16-bit images, and
evaluated a user's method in training mode. In both, the methods on a backbone called their rate `graph_lr`,
and our networks had convolutions and an optimiser of their own.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import is_zipfile

from pydantic import BaseModel

from instaparam_core.config import DataConfig
from instaparam_core.measurements import Measurements
from instaparam_core.methods import BUILT_IN
from sweep.spec import Resources, RunSpec, read_stored_spec
from sweep.spec.cells import ComparisonSpec
from sweep.spec.loading import Opened, open_document
from sweep.spec.reading import nones_as
from sweep.store.comparison import ComparisonDirectory, ComparisonRecord
from sweep.store.directory import Contents, SweepDirectory
from sweep.store.files import read_model, write_file
from sweep.store.records import (
    FORMAT,
    ConfirmationRecord,
    Contender,
    RunConfig,
    RunRecord,
    State,
    TrialRecord,
)

if TYPE_CHECKING:
    from instaparam_core.data.dataset import Dataset

_EXPORT_HEADING = "# Run it with: instaparam train FILE"
_DATA_OF_FORMAT_1 = {
    "image_size": None,
    "tasks": 5,
    "class_order_seed": None,
    "validation": 0.1,
    "samples_per_task": None,
    "blur": 0.0,
}
_DATA_SINCE_FORMAT_2 = {
    "scenario": "split",
    "classes_per_task": None,
    "class_order": None,
    "degrees_per_task": None,
}
_PROTOCOL = {
    "batch_size": 10,
    "task_known": True,
    "pretrain_epochs": 0,
    "tune_tasks": None,
    "evaluate_every": None,
    "forward_transfer": False,
}
"""These three are the keys that the digest of a checkpoint covered, with their defaults at the time."""
_PRETRAINED_AS_NOW = ("instaparam", "slda", "finetune", "joint")
_OF_A_BACKBONE_LEARNER = {"frozen", "mask_future", "weight_decay"}
_ON_A_BACKBONE = ("finetune", "joint", "ewc", "replay", "er_ace", "derpp", "agem")
# A plain network was stored as a meta-graph with one module in each layer.
_ONLY_MODULE = {"compact": ".residual.", "paper": ".", "single": "."}
_MOMENTS = {3: ("exp_avg", "exp_avg_sq", "step"), 1: ("momentum_buffer",), 0: ()}
_BILINEAR_STRETCH = {"interpolation": "bilinear", "crop_pct": 1.0, "crop_mode": "squash"}
_TIMEOUT = re.compile(r"it ran past search\.trial_timeout_seconds, which is (\S+)")
_OLD_FILES = (
    "trials/[0-9]*.json",
    "confirm/trial-*-seed-*",
    "confirmation.json",
    "confirmations/[0-9]*.json",
    "checkpoints/trial-*.checkpoint",
    "checkpoints/pretraining-????????????.checkpoint",
)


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
    if (manifest := directory.read_manifest()).has_old_files:  # also after a kill that followed the switch
        for file in (file for pattern in _OLD_FILES for file in directory.path.glob(pattern)):
            file.unlink()
        with suppress(OSError):
            (directory.path / "confirm").rmdir()
        directory.write_manifest(manifest.changed(has_old_files=False))


def open_spec(source: str | os.PathLike[str] | Mapping[str, Any]) -> Opened:
    """As `open_document`. An old export or sweep's spec is brought up to date, and a user's own is not."""
    document, folder = open_document(source)
    origin, beside = document.data.get("origin"), SweepDirectory(folder)
    exported_as_json = isinstance(origin, dict) and "sweep_id" in origin and "format" not in origin
    stored = not isinstance(source, Mapping) and Path(source).resolve() == beside.spec_file
    if document.heading == _EXPORT_HEADING or exported_as_json or (stored and is_old(beside)):
        document.data = _spec(document.data)
    if stored and beside.holds_a_sweep:  # earlier releases wrote the text None without quotes
        document.data = nones_as("None", document.data)
    return document, folder


def upgraded_weights(content: dict[str, Any]) -> dict[str, Any]:
    """What a file of exported weights holds, in any format."""
    if content["format"] >= FORMAT:
        return content
    method, params = content["method"], content["params"]
    return content | {"params": _params(method, params), "state": _state(method, params, content["state"])}


def with_old_flip(directory: ComparisonDirectory, comparison: ComparisonSpec) -> ComparisonSpec:
    """A comparison that was begun while `flip` was true for all data keeps it, and so keeps its runs.

    New cells get it too, or one table would hold methods with and without it.
    """
    unmirrored = [cell for cell in comparison.cells if cell.flips_by_default is False]
    if not (unmirrored and directory.holds_a_comparison):
        return comparison
    methods = {*BUILT_IN, *(cell.spec.method for cell in unmirrored)}
    sweeps = (directory.sweep(cell.sweep) for cell in directory.read().cells if "flip" not in cell.fixed)
    stored = [in_format_3(sweep).spec for sweep in sweeps if sweep.holds_a_sweep]
    unasked = (spec for spec in stored if spec.params.get("flip") and "flip" not in spec.space)
    if not any(spec.method in methods and not spec.data.allows_mirroring for spec in unasked):
        return comparison
    methods -= {spec.method for spec in stored if not spec.params.get("flip")}  # these began without it
    cells = [
        replace(cell, spec=cell.spec.changed(params=cell.spec.params | {"flip": True}))
        if cell.flips_by_default is False and cell.spec.method in methods
        else cell
        for cell in comparison.cells
    ]
    note = (
        f"{directory.as_given} keeps the flip: true that it began with. With flip: false, it is tuned afresh."
    )
    return replace(comparison, cells=cells, notes=[*comparison.notes, note])


def is_old(directory: SweepDirectory) -> bool:
    return directory.holds_a_sweep and directory.read_manifest().format < FORMAT


def _spec(old: Mapping[str, Any]) -> dict[str, Any]:
    """Exports and confirmations did not say their format, but they spelt out all the keys that it had."""
    spec, data = dict(old), old["data"] if isinstance(old.get("data"), dict) else {}
    if data.keys() >= _DATA_OF_FORMAT_1.keys() and data.keys().isdisjoint({"high_byte", "degrees_per_task"}):
        spec["data"] = {"scenario": "split", "high_byte": data.get("source") == "folder"} | data
    with suppress(AttributeError, KeyError, TypeError):  # what is malformed is refused when it is validated
        renamed = partial(_params, old["method"], whole=old["params"])
        spec["params"] = renamed(old["params"])
        spec["space"] = {
            name: entry | {"when": renamed(entry["when"])} if "when" in entry else entry
            for name, entry in renamed(old["space"]).items()
        }
        spec["search"] = old["search"] | {"enqueue": [*map(renamed, old["search"]["enqueue"])]}
    return spec


def _params(method: str, params: Mapping[str, Any], whole: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Parameters under today's names. For a space, a `when` or an enqueued point, `whole` has them all."""
    whole = whole or params
    if _has_two_rates(method, whole):
        return {name: value for name, value in params.items() if name != "graph_lr"}
    if _is_on_a_backbone(method, whole) and "lr" not in params:
        return {"lr" if name == "graph_lr" else name: value for name, value in params.items()}
    return dict(params)


def _is_on_a_backbone(method: str, params: Mapping[str, Any]) -> bool:
    """A user's subclass of BackboneLearner is known by the parameters that it inherits."""
    return method in _ON_A_BACKBONE or params.keys() >= _OF_A_BACKBONE_LEARNER


def _has_two_rates(method: str, params: Mapping[str, Any]) -> bool:
    """Whether a subclass declared an `lr` of its own, which has since taken the place of `graph_lr`."""
    return method not in BUILT_IN and params.keys() >= {"lr", "graph_lr", *_OF_A_BACKBONE_LEARNER}


def _state(method: str, params: Mapping[str, Any], state: Mapping[str, Any]) -> dict[str, Any]:
    """The state of a trainer that has finished, under today's names. `params` have their old ones."""
    sizes, learner = state["stream_info"]["classes_per_task"], state["learner"]
    if method == "instaparam" or params.keys() >= {"controller_lr", "inherit_modules", "forced_module"}:
        learner = _with_conv2d(_with_network(learner, len(sizes)), ".branches.0.", contiguous=False)
        if "history" in learner:
            learner.setdefault("reached_late", learner["history"] < 0)
    elif method == "slda" or _is_on_a_backbone(method, params):
        learner, backbone = _with_network(learner, len(sizes)), params.get("backbone") or params.get("model")
        if (backbone := backbone or "compact") in _ONLY_MODULE:
            learner = _with_conv2d(learner, _ONLY_MODULE[backbone], contiguous=True)
        elif backbone.startswith("timm:"):
            _give_timm_its_resizing(learner)
    disjoint = [list(range(*ends)) for ends in pairwise(accumulate(sizes, initial=0))]
    later_keys = {"stored_as_bytes": False, "permutations": [], "task_labels": disjoint}
    return {**later_keys, **state, "learner": learner}


def _with_network(state: Any, tasks: int) -> Any:
    """Renames a NetworkLearner's own part of a state, wherever a subclass has put that."""

    def prefixed(named: Mapping[str, Any]) -> dict[str, Any]:
        # A backbone's weights had no prefix, unless they would then have had the name of one of our heads.
        heads = {f"heads.{task}.{kind}" for task in range(tasks) for kind in ("weight", "bias")}
        whole = heads | {f"backbone.{name}" for name in heads & named.keys()}
        return {name if name in whole else f"backbone.{name}": value for name, value in named.items()}

    for part in _mappings_in(state):
        if part.keys() >= {"meta_graph", "optimizer"}:
            part["network"] = prefixed(part.pop("meta_graph"))
            for name in part.keys() & {"optimizer", "controller_optimizer"}:
                part[name] = {i: dict(zip(_MOMENTS[len(m)], m, strict=True)) for i, m in part[name].items()}
            if isinstance(elastic := part.get("elastic"), dict) and elastic.keys() == {"fisher", "anchor"}:
                part["elastic"] = {name: prefixed(tensors) for name, tensors in elastic.items()}
    return state


def _with_conv2d(state: Any, only_module: str, *, contiguous: bool) -> Any:
    """A convolution's `kernel`, of shape (outputs, size, size, inputs), becomes an nn.Conv2d's `weight`.

    Copies and moments of a kernel are found by its name or, where they have none, by its shape.
    """
    named = (item for part in _mappings_in(state) for item in part.items())
    shapes = {value.shape for name, value in named if str(name).endswith(".kernel")}

    def converted(value: Any, name: Any) -> Any:
        if isinstance(value, dict):
            return {renamed(key): converted(item, key) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(converted(item, None) for item in value)
        is_named = isinstance(name, str) and name not in (*_MOMENTS[3], *_MOMENTS[1])
        if getattr(value, "shape", None) not in shapes or (is_named and not name.endswith(".kernel")):
            return value
        return value.permute(0, 3, 1, 2).contiguous() if contiguous else value.permute(0, 3, 1, 2)

    def renamed(key: Any) -> Any:
        if not isinstance(key, str):
            return key
        return re.sub(r"\.kernel$", ".weight", key).replace(".branches.0.", only_module)

    return converted(state, None)


def _give_timm_its_resizing(state: Any) -> None:
    """Weights without the mark `own_transform` were trained on images that were stretched bilinearly."""
    for weights in _mappings_in(state):
        for prefix in ("", "backbone."):
            if weights.keys() >= {f"{prefix}mean", f"{prefix}std"} and any(
                str(name).startswith(f"{prefix}model.") for name in weights
            ):
                is_timms_own = weights.pop(f"{prefix}own_transform", False)
                weights |= {} if is_timms_own else {f"{prefix}resizing": _BILINEAR_STRETCH}


def _mappings_in(state: Any) -> Iterator[dict[Any, Any]]:
    if isinstance(state, dict):
        yield state
    if isinstance(state, dict | list | tuple):
        for item in state.values() if isinstance(state, dict) else state:
            yield from _mappings_in(item)


def _is_trained_otherwise(run: RunSpec) -> bool:
    """Whether this release would learn otherwise, beyond seed noise. CHANGELOG.md says how."""
    return bool(
        (run.protocol.pretrain_epochs and run.method not in _PRETRAINED_AS_NOW)
        or (run.data.samples_per_task and run.params.get("ewc_lambda"))
        or str(run.params.get("backbone")).startswith("timm:")
    )


def _copies_moved(dataset: "Dataset", data: DataConfig) -> bool:
    """Whether keeping copies together gives any task another split than taking all images for distinct."""
    import numpy as np  # here, so that `status` starts without it

    from instaparam_core.scenarios.splits import split_into_tasks

    all_distinct, whole = replace(dataset), data.changed(samples_per_task=None)
    vars(all_distinct)["train_digests"] = np.arange(len(dataset.y_train), dtype=np.uint64)
    now, then = (
        [(task.train.tolist(), task.validation.tolist()) for task in split_into_tasks(each, whole)]
        for each in (dataset, all_distinct)
    )
    return now != then


class _OldRun(BaseModel):
    state: State = "waiting"
    params: dict[str, Any]
    resources: Resources
    first_scored_task: int
    measurements: Measurements = Measurements()
    error: str | None = None
    traceback: str | None = None
    output: str = ""
    uncopied: list[str] = []
    node: str | None = None
    versions: dict[str, str] = {}
    method_code: str = ""
    created_at: float
    row_times: list[float] = []
    ended_at: float | None = None


class _RaceRun(_OldRun):
    seed: int
    samples_per_task: int | None


class _SeedRun(_OldRun):
    trial: int
    seed: int
    class_order_seed: int | None


class _OldTrial(_OldRun):
    number: int
    space: str = ""
    runs: list[_RaceRun] = []

    def all_runs(self, seed: int) -> list[_RaceRun]:
        """Its own fields are a summary of its runs in a race, and else they are its one run."""
        if any((run.samples_per_task, run.seed) == (None, seed) for run in self.runs):
            return self.runs
        failed_alone = self.state == "failed" and not any(run.error for run in self.runs)
        if self.measurements.validation or (failed_alone if self.runs else self.versions):
            own = {name: getattr(self, name) for name in _OldRun.model_fields}
            return [*self.runs, _RaceRun(seed=seed, samples_per_task=None, **own)]
        return self.runs


class _OldSweep:
    """An old directory, read once."""

    def __init__(self, directory: SweepDirectory, dataset: "Dataset | None") -> None:
        self._directory, self._dataset = directory, dataset
        self._manifest = directory.read_manifest()
        document, _ = open_spec(directory.spec_file)
        self._spec = read_stored_spec(document).changed(method_folder=directory.path)
        self._runs: dict[str, RunRecord] = {}
        self._main_runs: dict[str, tuple[int, _OldRun]] = {}
        """By its new name: the trial's number, and the old record."""
        self._uncopied: set[str] = set()
        self._fresh_names: dict[str, str] = {}
        """The new name of each run on a fresh seed, by its old one."""

        advice = "Delete it, and the run is made again when you resume."
        old_trials = (read_model(file, _OldTrial, advice) for file in directory.trials.glob("[0-9]*.json"))
        by_number = {trial.number: trial for trial in old_trials}
        trials = {number: self._trial(by_number[number]) for number in sorted(by_number)}
        code = directory.inferred_code(run for run in self._runs.values() if run.versions)
        confirmations = self._old_confirmations()
        for file in sorted(directory.path.glob("confirm/trial-*.json")):
            if (old := read_model(file, _SeedRun, advice)).trial in trials:
                trials[old.trial].fresh_runs.append(self._fresh_run(file.stem, old, confirmations))
        for name, run in self._runs.items():
            if not run.versions:  # it got its label only once it began
                self._runs[name] = run.changed(config=run.config.changed(code=code.labels[0]))
        self.contents = Contents(
            manifest=self._manifest.changed(format=FORMAT),
            spec=self._spec,
            trials=list(trials.values()),
            runs=self._runs,
            confirmations=[
                record.changed(turn=turn, contenders=[*map(self._contender, record.contenders)])
                for turn, record in enumerate(confirmations, start=1)
            ],
            code=code.model_copy(update={"superseded_runs_count": True, "uncopied": sorted(self._uncopied)}),
        )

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
        directory.write_spec(contents.spec)  # `_spec` leaves it as it is, should this be done again
        directory.write_manifest(contents.manifest.changed(has_old_files=True))

    def checkpoint(self, name: str) -> dict[str, Any] | None:
        from sweep.store.checkpoints import Checkpoints

        if name not in self._main_runs:
            return None
        (number, old), spec = self._main_runs[name], self._spec
        data, protocol = (
            {key: value for key, default in defaults.items() if (value := getattr(section, key)) != default}
            for section, defaults in (
                (spec.data, _DATA_OF_FORMAT_1 | _DATA_SINCE_FORMAT_2),
                (spec.protocol, _PROTOCOL),
            )
        )
        parts = [
            data,
            protocol,
            spec.method,
            spec.seed,
            spec.protocol.tune_tasks,
            old.method_code,
            old.params,
        ]
        parts += [old.resources.cpus, bool(old.resources.gpus)]
        owner = hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]
        state = Checkpoints(str(self._directory.checkpoints)).load(f"trial-{number}", owner)
        if state is None or state["trainer"]["tasks_done"] < len(self._manifest.task_classes):
            return None
        return {"trainer": _state(str(spec.method), old.params, state["trainer"]), "predictions": []}

    def _trial(self, old: _OldTrial) -> TrialRecord:
        spec, names, runs = self._spec, [], old.all_runs(self._spec.seed)
        for run in runs:
            full = spec.run(params=_params(str(spec.method), run.params), seed=run.seed)
            cut = full.shortened(run.samples_per_task)
            cut = cut.changed(data=cut.data.changed(validation_per_task=None))  # it was scored on all
            config = self._config(cut, run, short=bool(run.samples_per_task))
            names.append(self._add(config.changed(superseded=self._is_superseded(full, run)), run))
            if (run.samples_per_task, run.seed) == (None, spec.seed):
                self._main_runs[names[-1]] = (old.number, run)
        return TrialRecord(
            number=old.number,
            params=_params(str(spec.method), old.params),
            space=self._space_digests.get(old.space, old.space),
            runs=names,
            error=None if runs else old.error,
            created_at=old.created_at,
            pruned_at=old.ended_at if old.state == "pruned" else None,
        )

    def _fresh_run(self, old_name: str, old: _SeedRun, confirmations: list[ConfirmationRecord]) -> str:
        """Its record lacks its stream, which the confirmation that names it has."""
        naming = (r for r in confirmations for c in r.contenders for run in c.runs if run.name == old_name)
        record = max(naming, key=lambda record: record.test_fingerprint is not None, default=None)
        spec = record.settings if record else self._spec
        run = spec.run(params=_params(str(spec.method), old.params), seed=old.seed).on_whole_stream()
        if old.class_order_seed != spec.data.class_order_seed:
            run = run.with_class_order(old.class_order_seed)
        # Without a confirmation, its stream is not known for sure. It stays on view, and matches no request.
        test_fingerprint = (record and record.test_fingerprint) or old_name
        config = self._config(
            run, old, test_fingerprint=test_fingerprint, superseded=self._is_superseded(run, old)
        )
        self._fresh_names[old_name] = self._add(config, old, tracked_as=old_name)
        return self._fresh_names[old_name]

    def _config(self, run: RunSpec, old: _OldRun, **others: Any) -> RunConfig:
        return RunConfig.of(
            run, code=old.method_code, data_fingerprint=self._manifest.data_fingerprint, **others
        )

    def _add(self, config: RunConfig, old: _OldRun, tracked_as: str | None = None) -> str:
        name = config.digest()
        self._uncopied.update(old.uncopied)
        if name in self._runs:  # the old formats could train a run twice, and each result is kept
            name += f"-{len(self._runs)}"
        timeout = _TIMEOUT.match(old.error or "")
        self._runs[name] = RunRecord(
            name=name,
            config=config,
            exceeded_seconds=timeout and timeout[1],
            tracked_as=tracked_as,
            **{
                key: getattr(old, key)
                for key in _OldRun.model_fields.keys() - {"params", "method_code", "uncopied"}
            },
        )
        return name

    def _is_superseded(self, run: RunSpec, old: _OldRun) -> bool:
        return (
            self._all_are_superseded
            or _is_trained_otherwise(run)
            or _has_two_rates(str(run.method), old.params)
        )

    @cached_property
    def _space_digests(self) -> dict[str, str]:
        """The digest of the sweep's space, by the one that it had while its rate was called `graph_lr`."""
        space = {"graph_lr" if name == "lr" else name: entry for name, entry in self._spec.space.items()}
        return {self._spec.changed(space=space).space_digest: self._spec.space_digest}

    @cached_property
    def _all_are_superseded(self) -> bool:
        """Both formats could put copies of one image on either side of the validation split."""
        if self._manifest.format == 1 and self._directory.read_method_files():
            return True
        if self._dataset is None or self._dataset.fingerprint() != self._manifest.data_fingerprint:
            return False
        return _copies_moved(self._dataset, self._spec.data)

    def _old_confirmations(self) -> list[ConfirmationRecord]:
        """The one in use comes last."""
        path = self._directory.path
        files = [*sorted(path.glob("confirmations/[0-9]*.json")), *path.glob("confirmation.json")]
        records = [read_model(file, ConfirmationRecord, "Delete it, and confirm again.") for file in files]
        current = [
            record for record in records if record is records[-1] or record.number != records[-1].number
        ]
        return [record.changed(spec=_spec(record.spec)) for record in current]

    def _contender(self, old: Contender) -> Contender:
        runs = [run.changed(name=self._fresh_names.get(run.name, run.name)) for run in old.runs]
        params = _params(str(self._spec.method), old.params)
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
