"""What a run is given besides its method: the data, and the protocol."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

Source = Literal["digits", "mnist", "fashion_mnist", "cifar10", "cifar100", "tiny_imagenet", "folder", "npz"]


class Config(BaseModel):
    """A frozen group of settings that refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    def changed(self, **changes: Any) -> Self:
        """A copy with other values, which are not validated."""
        return self.model_copy(update=changes)


class DataConfig(Config):
    """A data set, and how it is cut into tasks."""

    source: Source
    """A known data set, or the format of your own."""
    path: str | None = None
    """The .npz file or the folder. For a data set that is downloaded, where it is kept (default ~/data)."""
    image_size: int | None = Field(None, ge=4, le=1024)
    """For `folder`: the side of the square that images are fitted to. null: the commonest size."""
    tasks: int = Field(5, ge=1)
    """How many tasks the classes are split into."""
    class_order_seed: int | None = Field(None, ge=0, lt=2**32)
    """Shuffles the classes before they are split. null: the data set's own order."""
    validation: float = Field(0.1, ge=0, lt=1)
    """The fraction of each class's training images that is held out, the same for every trial and seed."""
    samples_per_task: int | None = Field(None, ge=1)
    """Training images a task, of those that remain. null: all."""
    blur: float = Field(0.0, ge=0, le=1)
    """The fraction of each task's stream that is spread over all tasks."""


class Protocol(Config):
    """How the stream is served and evaluated: the same for every trial, and never searched."""

    batch_size: int = Field(10, ge=1)
    """Images in each batch of the stream."""
    task_known: bool = True
    """true: task-incremental, so a test image comes with its task. false: class-incremental."""
    pretrain_epochs: int = Field(0, ge=0)
    """Passes over task 1 before the stream begins at task 2. Task 1 is then left out of the averages."""
    tune_tasks: int | None = Field(None, ge=2)
    """A sweep sees only this many tasks; `train` and `confirm` see them all. null: all."""
    evaluate_every: int | None = Field(None, ge=1)
    """Batches between extra evaluations. null: none."""
    forward_transfer: bool = False
    """Also evaluate each task before it is learned, and on the untrained model."""

    @property
    def first_scored_task(self) -> int:
        """Counted from 1."""
        return 2 if self.pretrain_epochs else 1
