"""The structure of a spec: all that can be checked without importing its method."""

import hashlib
import math
import unicodedata
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator, field_validator, model_validator
from pydantic.json_schema import SkipJsonSchema

from instaparam_core.config import SCRIPTS_OWN, Config, DataConfig, Protocol, Scenario, Source
from instaparam_core.metrics import FORGETTING
from instaparam_core.project import Project
from search_spaces import Choice, Entry, Space, Value, parse_entry, show
from sweep.spec.learner_name import LearnerName, canonical_name
from sweep.spec.method import Method
from sweep.spec.script import Script
from sweep.spec.spelling import respell

DEFAULT_METHOD = "instaparam"
DEFAULT_ACCURACY_WITHIN = 0.01
DEFAULT_BUDGET, _DEFAULT_TRIALS, _UNDER_A_CPU_BUDGET = 20.0, 30, 1000
MAX_NAME_BYTES = 200
MAX_SIZE = 10**6
"""Of a search, in trials or in full runs."""
_SCORED_IN_A_SHORT_RUN, _SCORED_OF_A_TASK = 1000, 20  # the least validation images
DIRECTIONS = ("minimize", "maximize")
SIZES = ("budget", "trials")
THRESHOLDS = ("accuracy_within", "min_accuracy")

Sampler = Literal["auto", "tpe", "random", "grid"]
Pruner = Literal["race", "median", "none"]
WrittenEntry = Annotated[
    Entry,
    PlainValidator(parse_entry, json_schema_input_type=Entry | list[Value]),
    PlainSerializer(lambda entry: entry.written()),
]


def _one_or_more(kind: Any) -> BeforeValidator:
    """Lets a list of one item be written as that item, and an empty one as null."""
    return BeforeValidator(
        lambda given: [given] if isinstance(given, str | dict) else [] if given is None else given,
        json_schema_input_type=list[kind] | kind,
    )


class Objective(Config):
    """What the best trial has the least or the most of, and the accuracy that it must reach."""

    minimize: str | None = Field(None, min_length=1)
    """A metric, a cost, or a value that the method logs. The default is average_forgetting."""
    maximize: str | None = Field(None, min_length=1)
    """The same, for one of which more is better."""
    accuracy_within: float | None = Field(None, ge=0, lt=1)
    """A threshold this fraction below the sweep's highest accuracy. For average_forgetting, 0.01."""
    min_accuracy: float | None = Field(None, ge=0, le=1)
    """A fixed threshold instead, as a fraction."""

    @property
    def metric(self) -> str:
        return self.maximize or self.minimize or FORGETTING.name

    @property
    def has_threshold(self) -> bool:
        return self.accuracy_within is not None or self.min_accuracy is not None

    @model_validator(mode="before")
    @classmethod
    def _defaults(cls, given: Any) -> Any:
        """Forgetting alone would choose a trial that learned nothing, since it has nothing to forget."""
        if not isinstance(given, dict):
            return given
        if all(given.get(key) is None for key in DIRECTIONS):
            given = given | {"minimize": FORGETTING.name}
        if given.get("minimize") == FORGETTING.name and all(given.get(key) is None for key in THRESHOLDS):
            given = given | {"accuracy_within": DEFAULT_ACCURACY_WITHIN}
        return given

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        for pair in (DIRECTIONS, THRESHOLDS):
            if all(getattr(self, key) is not None for key in pair):
                raise ValueError(f"give {' or '.join(pair)}, not both.")
        return self


class Search(Config):
    """How the space is searched."""

    budget: float | None = Field(None, ge=1)
    """What the search may spend, in full runs. It tries as many configurations as pay. The default is 20."""
    trials: int | None = Field(None, ge=1)
    """Instead, how many configurations, with trial 0. Without a race, the default is 30, or a whole grid."""
    batch: int | None = Field(None, ge=1, le=1000)
    """The full runs' worth of each round of a race. Two rounds run at a time. null: by the budget."""
    sampler: Sampler = "auto"
    """What chooses each trial's parameters. auto: the model in a race, and otherwise TPE."""
    pruner: Pruner = "race"
    """What saves on unpromising trials. For `sampler: grid`, the default is none."""
    enqueue: Annotated[list[dict[str, Any]], _one_or_more(dict[str, Any])] = Field(default_factory=list)
    """Configurations to try first. A searched parameter that one leaves out is as in trial 0."""
    start_from: Annotated[list[str], _one_or_more(str)] = Field(default_factory=list)
    """Earlier sweep directories or exported specs, whose leaders are tried first."""
    seed: int = Field(0, ge=0, lt=2**32)
    """The sampler's seed."""
    time_budget_seconds: float | None = Field(None, gt=0)
    """The time that the sweep may take. null: no limit."""
    cpu_budget_seconds: float | None = Field(None, gt=0)
    """The time of the CPU, or of the GPU, that all runs may take. With it, `budget` is 1000 by default."""
    trial_timeout_seconds: float | None = Field(None, gt=0)
    """A trial fails if one run of it takes longer. null: no limit."""
    idle_seconds: float | None = Field(600, gt=0)
    """A run of your own Learner fails if it neither prints nor computes for so long. null: never."""
    max_concurrent: int | None = Field(None, ge=1)
    """Trials at a time. null: as many as fit."""

    @property
    def limits(self) -> tuple[float | None, int | None, float | None]:
        return self.budget, self.trials, self.cpu_budget_seconds

    @property
    def size(self) -> float:
        """The budget or the count of trials, whichever it has."""
        return self.budget or self.trials or 0

    @property
    def size_key(self) -> str:
        return "search.budget" if self.budget else "search.trials"

    def with_default_size(self, trials: int | None = None) -> Self:
        """Unless the spec gave one. `trials` is a grid's. A race has a budget, and any other a count."""
        if any(getattr(self, key) is not None for key in self.model_fields_set.intersection(SIZES)):
            return self
        racing, much = self.pruner == "race", self.cpu_budget_seconds and _UNDER_A_CPU_BUDGET
        trials = trials or (None if racing else int(much or _DEFAULT_TRIALS))
        filled = self.changed(trials=trials, budget=None if trials else float(much or DEFAULT_BUDGET))
        filled.model_fields_set.difference_update(SIZES)
        return filled

    def with_more_points(self, count: int) -> Self:
        """By default a grid has a trial for each of its points, and for so many others."""
        return self.with_default_size(self.trials + count) if self.sampler == "grid" and self.trials else self

    def with_defaults(self, **defaults: Any) -> Self:
        """A copy with these values for the keys that the spec left out, which still count as left out."""
        left_out = defaults.keys() - self.model_fields_set
        filled = self.changed(**{key: defaults[key] for key in left_out})
        filled.model_fields_set.difference_update(left_out)
        return filled

    @model_validator(mode="after")
    def _one_size(self) -> Self:
        if self.budget is not None and self.trials is not None:
            raise ValueError(f"give {' or '.join(SIZES)}, not both.")
        return self

    @field_validator("sampler", mode="before")
    @classmethod
    def _spell_sampler(cls, given: Any) -> Any:
        return respell(given, get_args(Sampler))

    @field_validator("pruner", mode="before", json_schema_input_type=Pruner | None)
    @classmethod
    def _spell_pruner(cls, given: Any) -> Any:
        return "none" if given is None else respell(given, get_args(Pruner))


class Resources(Config):
    """What one trial takes."""

    cpus: int = Field(1, ge=1)
    """Cores, and so threads."""
    gpus: float | None = Field(None, ge=0, le=1)
    """null: each GPU that is present takes as many runs as fit. 0: the CPU. 0.25: four runs on each GPU."""
    capture: bool = True
    """Whether a GPU may replay a run's steps as a CUDA graph."""

    def of_a_worker(self, *, gpu_present: bool) -> Self:
        """Unless a share is given, a worker takes a whole GPU if there is one."""
        return self if self.gpus is not None else self.changed(gpus=float(gpu_present))

    def trials_that_fit(self, node: dict[str, float]) -> int:
        """On one node, given its resources as Ray names them. A share of a GPU cannot span two."""
        by_cpu = int(node.get("CPU", 0) // self.cpus)
        return min(by_cpu, int(node.get("GPU", 0)) * int(1 / self.gpus + 1e-9)) if self.gpus else by_cpu


class RunSpec(Config):
    """One training run, with every value resolved. It covers `protocol.tune_tasks` tasks, if that is set."""

    name: str
    data: DataConfig
    protocol: Protocol
    method: LearnerName | Script
    seed: int
    params: dict[str, Any]
    resources: Resources
    files: list[str]
    method_folder: Path | None = Field(exclude=True)

    @property
    def script(self) -> Script | None:
        return self.method if isinstance(self.method, Script) else None

    @property
    def project(self) -> Project:
        return project_of(self, self.method.modules(self.params.values()))

    def on_whole_stream(self) -> Self:
        return self.changed(protocol=self.protocol.changed(tune_tasks=None))

    def shortened(self, images_a_task: int | None) -> Self:
        """As a race's short run: scored on fewer images, and not within tasks. None leaves it whole."""
        if images_a_task is None:
            return self
        tasks, most = self.protocol.tune_tasks or self.data.tasks, self.data.validation_per_task or math.inf
        scored = max(math.ceil(_SCORED_IN_A_SHORT_RUN / tasks), _SCORED_OF_A_TASK, images_a_task // 9)
        data = self.data.changed(samples_per_task=images_a_task, validation_per_task=min(scored, most))
        return self.changed(data=data, protocol=self.protocol.changed(evaluate_every=None))

    def with_class_order(self, seed: int | None) -> Self:
        return self.changed(data=self.data.changed(class_order=None, class_order_seed=seed))


class Spec(Config):
    """A sweep or a single run."""

    name: str
    """Names the sweep and its folder. By default, the file's name."""
    experiment: str | None = Field(None, exclude_if=lambda given: given is None)
    """The MLflow experiment that its runs go to. null: the one with the sweep's name."""
    data: DataConfig
    protocol: Protocol = Protocol()
    method: LearnerName | Script = LearnerName(DEFAULT_METHOD)
    """A built-in method's name, your own as module:Class, or a script as {command: …}."""
    seed: int = Field(0, ge=0, lt=2**32)
    """The seed of each trial's first runs. A race gives its leaders further ones."""
    params: dict[str, Any] = Field(default_factory=dict)
    """The method's parameters. For one that is searched, its value in trial 0."""
    space: dict[str, WrittenEntry] = Field(default_factory=dict)
    """The searched parameters. Without this key, the method's default space."""
    objective: Objective = Objective()
    search: Search = Search()
    resources: Resources = Resources()
    files: Annotated[list[str], _one_or_more(str)] = Field(default_factory=list)
    """Files and folders beside the spec that your method reads. With any, it runs in the spec's folder."""

    method_folder: SkipJsonSchema[Path | None] = Field(None, exclude=True)
    """Where a user's module is looked for. It belongs to this machine, so it is not dumped or compared."""

    @property
    def script(self) -> Script | None:
        return self.method if isinstance(self.method, Script) else None

    @property
    def choices(self) -> list[Any]:
        return [
            value for entry in self.space.values() if isinstance(entry, Choice) for value in entry.choices
        ]

    @property
    def modules(self) -> set[str]:
        """The user's modules that any trial may run."""
        return self.method.modules([*self.params.values(), *self.choices])

    @property
    def project(self) -> Project:
        return project_of(self, self.modules)

    @property
    def search_space(self) -> Space:
        return Space(self.space, fixed=self.params)

    @property
    def space_digest(self) -> str:
        written = sorted((name, entry.written()) for name, entry in self.space.items())
        return hashlib.sha256(repr(written).encode()).hexdigest()[:12]

    def run(self, **changes: Any) -> RunSpec:
        """Trial 0's run or, with changes such as `params`, another."""
        return RunSpec(**{name: getattr(self, name) for name in RunSpec.model_fields} | changes)

    def untold(self, other: "Spec") -> list[str]:
        return self.ignored_differences(other)

    def ignored_differences(self, other: "Spec") -> list[str]:
        """The keys of `data` and `protocol` in which another spec differs, without the method's knowing.

        There are none if the params differ too, since those may be what tells it.
        """
        if self.params != other.params:
            return []
        ours, theirs = (
            {f"{name}.{key}": value for name in ("data", "protocol") for key, value in getattr(spec, name)}
            for spec in (self, other)
        )
        return [key for key in ours if ours[key] != theirs[key] and not self.method.depends_on(key)]

    def __eq__(self, other: object) -> bool:
        return self.model_dump() == other.model_dump() if isinstance(other, Spec) else NotImplemented

    @model_validator(mode="before")
    @classmethod
    def _drop_origin(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(given.get("origin"), dict | None):
            return {key: value for key, value in given.items() if key != "origin"}
        return given

    @model_validator(mode="before")
    @classmethod
    def _own_stream_needs_no_data(cls, given: Any) -> Any:
        if isinstance(given, dict) and not (
            _kind_of(given.get("method")).reads_our_stream or given.get("data")
        ):
            return given | {"data": {"source": SCRIPTS_OWN}}
        return given

    @field_validator("name")
    @classmethod
    def _fit_for_a_folder(cls, name: str) -> str:
        if not name.strip(". ") or any(c in "/\\" or unicodedata.category(c) == "Cc" for c in name):
            raise ValueError(f"{show(name)} cannot name a folder. Use a word or two, without slashes.")
        if len(name.encode(errors="replace")) > MAX_NAME_BYTES:
            raise ValueError(f"is too long to name a folder. The limit is {MAX_NAME_BYTES} bytes.")
        return name

    @field_validator("experiment")
    @classmethod
    def _fit_for_an_experiment(cls, name: str | None) -> str | None:
        if name is not None and not (
            name.strip() and name.isprintable() and len(name.encode()) <= MAX_NAME_BYTES
        ):
            raise ValueError(f"must be one line of up to {MAX_NAME_BYTES} bytes, or null.")
        return name

    @field_validator("data", mode="before")
    @classmethod
    def _spell_source(cls, given: Any) -> Any:
        words = {"source": get_args(Source), "scenario": get_args(Scenario)}
        if isinstance(given, dict):
            return given | {key: respell(given[key], words[key]) for key in words.keys() & given.keys()}
        return given

    @field_validator("files")
    @classmethod
    def _below_the_folder(cls, names: list[str]) -> list[str]:
        for path in map(PurePosixPath, names):
            if path.is_absolute() or ".." in path.parts or not path.parts:
                raise ValueError(f"{path} is not below the spec's folder, so a copy could not have its path.")
        return names

    @field_validator("method", mode="before")
    @classmethod
    def _parse_method(cls, given: Any) -> Method:
        return _kind_of(given).parse(given)


def project_of(spec: Spec | RunSpec, modules: set[str]) -> Project:
    return Project(spec.method_folder if modules else None, is_working_directory=bool(spec.files))


def _kind_of(written: Any) -> type[LearnerName] | type[Script]:
    """A spec writes a script as a mapping, and a Learner as its name."""
    return Script if isinstance(written, dict | Script) else LearnerName


def declares_its_params(written: Any) -> bool:
    """`Method.declares_its_params`, for a method that has yet to be validated."""
    return _kind_of(written).declares_its_params


def share_their_params(written: Any, other: Any) -> bool:
    """Whether the params and the space of one method are likely to suit another. Any two scripts' are."""
    if Script in (kinds := {_kind_of(written), _kind_of(other)}):
        return len(kinds) == 1
    return canonical_name(str(written)) == canonical_name(str(other))


SPEC_KEYS = tuple(name for name, field in Spec.model_fields.items() if not field.exclude)
_TYPES: dict[str, Any] = {name: field.annotation for name, field in Spec.model_fields.items()}
SECTIONS: dict[str, type[Config]] = {n: kind for n, kind in _TYPES.items() if hasattr(kind, "model_fields")}
SECTION_KEYS = {name: tuple(section.model_fields) for name, section in SECTIONS.items()}
SECTION_KEYS["protocol"] += ("task_known",)
METHOD_KEYS = tuple(Script.model_fields)
"""Those of a `method` that is written as a mapping."""
