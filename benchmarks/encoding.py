"""The encoding against a plain torch loop, and a sweep on a frozen backbone against one that never caches.

The variable BANKING77 names the folder of that data set. OTHER_PYTHON names the Python of an environment with
a release that encodes in every run. Without either, its lines are left out.
"""

import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from PIL import Image

import sweep
from benchmarks.watching import watch, watch_sweep
from sweep.display.live import LiveView
from sweep.encoding.pending import awaiting_features
from sweep.encoding.plan import served_alone
from sweep.process.environment import environment
from sweep.runner.machine import our_share
from sweep.runner.training import dataset_of
from sweep.spec import Resources, load_spec

RESNET, MINILM = "resnet18.a1_in1k", "sentence-transformers/all-MiniLM-L6-v2"
RUNS, OTHER_RUNS, BATCH = 20, 2, 64
FROZEN = {
    "data": {"source": "cifar10", "samples_per_task": 400, "validation_per_task": 40},
    "protocol": {"setting": "class_incremental"},
    "method": "replay",
    "params": {"backbone": f"timm:{RESNET}", "frozen": True, "flip": False},
    "space": {"lr": {"low": 1e-4, "high": 1e-2, "log": True}},  # so every run is the same work
    "search": {"trials": RUNS, "pruner": "none", "max_concurrent": 2},
    "resources": {"gpus": 0},
}


def measure(data: list[str], folder: Path) -> Iterator[str]:
    yield _against_a_loop("ResNet-18", [*data, f"data.encoder=timm:{RESNET}"], 200, _loop_over_images, folder)
    if banking := os.environ.get("BANKING77"):
        texts = ["data.source=text", f"data.path={banking}", f"data.encoder=hf:{MINILM}"]
        yield _against_a_loop("MiniLM", texts, 1000, _loop_over_texts, folder)
    yield from _frozen_sweep(data, folder)


def _against_a_loop(name: str, data: list[str], count: int, loop: Callable[[Any], None], folder: Path) -> str:
    """Both times include loading the model, and neither has the imports."""
    given = {"source": "cifar10", "samples_per_task": count, "validation": 0}
    run = load_spec({"data": given, "method": "ncm", "resources": {"gpus": 0}}, data, searching=False).run()
    raw = dataset_of(run).without_test()
    with _an_empty_cache(folder):
        pending, started = awaiting_features(run, raw), time.perf_counter()
        served = served_alone(run, pending, LiveView(quiet=True))
        ours = time.perf_counter() - started
    examples = raw.x_train[torch.tensor(served.dataset.x_train[:, 0]).isfinite().numpy()]
    torch.set_num_threads(cores := our_share(Resources()).cpus)
    with torch.inference_mode():
        loop(examples[:1])
        started = time.perf_counter()
        loop(examples)
    rates = [len(examples) / seconds for seconds in (ours, time.perf_counter() - started)]
    return (
        f"{name} on {len(examples):,} examples and {cores} cores: {rates[0]:.1f} a second, against a plain "
        f"loop's {rates[1]:.1f}: {rates[0] / rates[1]:.2f} times"
    )


def _loop_over_images(images: Any) -> None:
    import timm

    model = timm.create_model(RESNET, pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    for start in range(0, len(images), BATCH):
        model(torch.stack([transform(Image.fromarray(image)) for image in images[start : start + BATCH]]))


def _loop_over_texts(texts: Any) -> None:
    """Sorted by length, as the package sentence-transformers does."""
    from transformers import AutoModel, AutoTokenizer

    model, tokenizer = AutoModel.from_pretrained(MINILM), AutoTokenizer.from_pretrained(MINILM)
    texts = sorted(texts, key=len)
    for start in range(0, len(texts), BATCH):
        inputs = tokenizer(texts[start : start + BATCH], padding=True, truncation=True, return_tensors="pt")
        mask = inputs["attention_mask"][..., None]
        (model(**inputs).last_hidden_state * mask).sum(dim=1) / mask.sum(dim=1)


def _frozen_sweep(data: list[str], folder: Path) -> Iterator[str]:
    (spec := folder / "frozen.json").write_text(json.dumps(FROZEN))
    with _an_empty_cache(folder):
        wall = watch_sweep(spec, folder / "ours", data).wall_seconds
    ours = sweep.status(folder / "ours").trials
    yield f"{RUNS} runs of replay on a frozen ResNet-18, from an empty cache: {wall:.0f} s"
    if python := os.environ.get("OTHER_PYTHON"):
        options = ["--out", folder / "other", f"--trials={OTHER_RUNS}", *(f"--set={each}" for each in data)]
        watch([python, "-P", "-m", "sweep", "sweep", spec, *options], folder / "other.log")
        other = sweep.status(folder / "other").trials
        seconds = fmean(trial.cpu_seconds for trial in other)
        first = [100 * trials[0].validation.average_accuracy for trials in (ours, other)]
        yield (
            f"the other release trains {seconds:.0f} s a run, over {OTHER_RUNS} runs. So {RUNS}, two at a "
            f"time, take at least {RUNS * seconds / 2:.0f} s: {RUNS * seconds / 2 / wall:.1f} times as long. "
            f"Trial 0 has {first[0]:.2f}% here, and {first[1]:.2f}% there"
        )


def _an_empty_cache(folder: Path) -> Any:
    """Downloaded models stay where they are."""
    from huggingface_hub.constants import HF_HOME

    return environment({"XDG_CACHE_HOME": tempfile.mkdtemp(dir=folder), "HF_HOME": HF_HOME})
