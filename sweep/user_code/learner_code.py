"""Finds the files of a Learner's code, and reads those that its runs get a copy of.

The code is the modules that the spec leads to, the files that these or the spec's parameters name, and the
spec's `files`. A run can read nothing else in its copy, so it cannot depend on a file that was left out.
"""

import sys
from collections.abc import Callable, Collection
from itertools import accumulate
from pathlib import Path

from pathspec import GitIgnoreSpec

from sweep.messages import listed, size
from sweep.spec import Spec
from sweep.spec.document import strings_in
from sweep.store.code_record import file_digest
from sweep.store.directory import SweepDirectory
from sweep.user_code.code import IGNORE_FILE, Code
from sweep.user_code.files import compiled_files, files_below, ignored_in, listed_files, python_files
from sweep.user_code.imports import LEVELS_UP
from sweep.user_code.libraries import library_versions
from sweep.user_code.modules import Modules
from sweep.user_code.notebook_code import is_pickled_code

MAX_BYTES = 400 * 10**6
"""Of the files besides modules. Ray ships little more."""


def learner_code(spec: Spec, outputs: Collection[Path], warn: Callable[[str], None]) -> Code:
    if (folder := spec.method_folder) is None:
        return Code()
    found = Modules(spec, folder)
    modules = {path: file for root in found.roots.values() for path, file in found.copied_files(root)}
    packages = tuple(root for root in found.roots.values() if found.home_of(root) is None)
    for root in packages:
        if root in found.off_the_path:
            warn(f"no export will get {root}, which is imported. Move it to {folder}.")
    ignored = ignored_in(folder)
    others, outside, links = _other_files(spec, found, outputs, ignored)
    if too_large := _over_the_limit(others):
        outside += map(others.pop, too_large)
        warn(
            f"only {size(MAX_BYTES)} of the method's files are copied, so no cluster or export will get "
            f"{listed([*map(str, too_large[:3]), *['others'] * (len(too_large) > 3)])}. Read large files by "
            f"an absolute path that all machines have, and put those that it does not need in {IGNORE_FILE}."
        )
    files = {path: file.read_bytes() for path, file in (*sorted(modules.items()), *sorted(others.items()))}
    if (folder / IGNORE_FILE).is_file():  # it also holds for `confirm`, which starts from the stored copy
        files[Path(IGNORE_FILE)] = (folder / IGNORE_FILE).read_bytes()
    sources = {path.as_posix(): file for path, file in (modules | others).items()}
    installed, module_folders = dict[Path, bytes](), dict[str, Path]()
    for name, root in found.roots.items():
        home, compiled = found.home_of(root), compiled_files(root)
        if home:
            module_folders[name] = folder / root.parent.relative_to(home)
            outside += [file for file in compiled if file not in others.values()]
            continue
        own = python_files(root)
        sources |= {file.relative_to(root.parent).as_posix(): file for file in (*own, *compiled)}
        if not compiled:  # a package with compiled modules runs where it was built
            module_folders[name] = root.parent
            installed |= {file: file.read_bytes() for file in own}
    sources |= {str(file): file for file in outside}
    for name, file in found.names_with_libraries.in_variables():
        if not (file in outputs or file.suffix == ".py" or _is_input(spec, file)):
            sources |= {} if ignored.match_file(name) else {name: file}
            links += [] if file in others.values() else [file]
    nearby = files_below([folder, Path.cwd(), *packages, *links], ignored) if spec.project.folder else []
    # A run may write its outputs anew, and imports a package with compiled modules from where it lies.
    elsewhere = {*outputs, *(root for name, root in found.roots.items() if name not in module_folders)}
    return Code(
        home=folder,
        folder=spec.project.folder,
        files=files,
        listed=tuple(sorted(map(Path.as_posix, others))),
        sources=sources,
        digests={
            name: file_digest(files.get(Path(name), installed.get(file, file)))
            for name, file in sources.items()
            if not is_pickled_code(file)
        },
        programs=frozenset(sources),
        named_by_the_spec=frozenset({*spec.modules, *spec.files, *strings_in(spec.choices)}),
        packages=packages,
        installed=installed,
        module_folders=module_folders,
        links=tuple(dict.fromkeys([*outside, *links])),
        left_out=tuple(file for file in nearby if elsewhere.isdisjoint([file, *file.parents])),
        libraries=library_versions(found.imports, sys.path),
        search_path=tuple(sys.path),
        working_directory=Path.cwd(),
    )


def _other_files(
    spec: Spec, modules: Modules, outputs: Collection[Path], ignored: GitIgnoreSpec
) -> tuple[dict[Path, Path], list[Path], list[Path]]:
    """The files to copy by their paths, those that count as code but lie outside, and what is only linked."""
    folder = modules.folder
    copied, outside, links = dict[Path, Path](), list[Path](), list[Path]()
    for name in spec.files:
        own = {file.relative_to(folder): file for file in listed_files(folder, name) if file not in outputs}
        copied |= {p: file for p, file in own.items() if p == Path(name) or not ignored.match_file(p)}
    seen = {*outputs, *copied.values()}
    guessed = set(folder.parents) - set(modules.names_with_libraries.other_folders)
    for start, home in _starts(spec, modules).items():
        for file in (modules.names if home else modules.names_with_libraries).below(start):
            path = file.relative_to(home or start)
            # Of files with one relative path the nearest is meant, such as a sweep directory's copy.
            is_hidden_by_another = path in copied and (home or start in guessed)
            if file in seen or is_hidden_by_another or file.suffix == ".py" or _is_input(spec, file):
                continue
            seen.add(file)
            if file.is_dir() or ignored.match_file(path):
                links.append(file)
            elif home is None or SweepDirectory.reserves(path):
                outside.append(file)
            else:
                copied[path] = file
    return copied, outside, links


def _starts(spec: Spec, modules: Modules) -> dict[Path, Path | None]:
    """The folders where a path may start, nearest first. Each has the folder that its copy is a part of."""
    if spec.project.folder is None:
        return {}
    folder, working = modules.folder, modules.folder if spec.files else Path.cwd()
    beside = {file.parent for root in modules.roots.values() for file in python_files(root)}
    near = {folder: folder, working: working} | {p: modules.home_of(p) for p in sorted(beside - {working})}
    far = [*folder.parents[:LEVELS_UP], *modules.names_with_libraries.other_folders]
    return near | {start: None for start in far if start not in near}


def _over_the_limit(files: dict[Path, Path]) -> list[Path]:
    """The largest files, without which the rest fits."""
    sizes = sorted((file.stat().st_size, path) for path, file in files.items())
    totals = accumulate(count for count, _ in sizes)
    return [path for (_, path), total in zip(sizes, totals, strict=True) if total > MAX_BYTES][::-1]


def _is_input(spec: Spec, file: Path) -> bool:
    """Whether it is the spec, or a part of the data set. `data.path` may also be the code's own folder."""
    data = Path(spec.data.path or "/").expanduser()
    is_data = file.is_relative_to(data) and not Path(spec.method_folder or "/").is_relative_to(data)
    return is_data or file.name in ("spec.yaml", f"{spec.name}.yaml")
