"""Gathers the code that nodes need into one folder, which Ray hands out as a job's working directory.

That folder comes first on a worker's path, so it wins over any copy that is installed there.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.resources import files
from pathlib import Path

from instaparam_core.errors import InputError
from instaparam_core.training.loading import OUR_PACKAGES, load_method, method_sources, own_module
from sweep.process.provenance import shipping_note
from sweep.spec import Spec
from sweep.store.method_files import files_of, method_files

_LARGEST_PACKAGE_BYTES = 50 * 2**20


@contextmanager
def shipment(*specs: Spec) -> Iterator[Path]:
    """A temporary folder with this project and the specs' methods, and nothing else from their folders."""
    contents, sources = (
        shipping_note(specs[0].method_folder),
        [Path(str(files(name))) for name in OUR_PACKAGES],
    )
    for spec in specs:
        contents |= method_files(spec)
        sources += _installed_method(spec)
    for source in dict.fromkeys(sources):
        contents |= {file.relative_to(source.parent): file.read_bytes() for file in files_of(source)}
    with tempfile.TemporaryDirectory(prefix="instaparam-code-") as name:
        folder = Path(name)
        for path, content in contents.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)
        yield folder


def _installed_method(spec: Spec) -> Iterator[Path]:
    """The method's package, if it comes from elsewhere than the spec's folder."""
    load_method(spec.method, spec.method_folder)
    for source in method_sources(own_module(spec.method), spec.method_folder):
        if source.parent == spec.method_folder:
            continue
        own = files_of(source)
        if any(file.name.endswith(tuple(EXTENSION_SUFFIXES)) for file in own):
            continue  # built for this machine, so each node must have its own
        if sum(file.stat().st_size for file in own) > _LARGEST_PACKAGE_BYTES:
            raise InputError(
                f"method: its package {source} is too large to send to the nodes, at over "
                f"{_LARGEST_PACKAGE_BYTES // 2**20} MiB. Move data and results out of it."
            )
        yield source
