"""This Python, alsolike and what it depends on, as one archive for hosts that have none of them.

venv-pack leaves out the interpreter and the standard library, so each host would need the same Python, and it refuses
an editable installation. conda-pack takes only conda's environments.
"""

import hashlib
import io
import logging
import sys
import sysconfig
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import alsolike
from alsolike.errors import InputError
from alsolike.folders import cache_folder

logger = logging.getLogger(__name__)

LAUNCHER = "python"

_FROM_SPARK = {"pyspark", "py4j"}
_NEEDLESS = {"__pycache__", "site-packages", "dist-packages", "test", "idlelib", "ensurepip"}
_SYSTEM_PREFIXES = {"/", "/usr", "/usr/local"}
_VERSION = f"python{sys.version_info.major}.{sys.version_info.minor}"
_LIBRARY = f"{sys.platlibdir}/{_VERSION}"
_LAUNCHER_TEXT = f"""#!/bin/sh
here=$(cd "$(dirname "$0")" && pwd)
export PYTHONHOME="$here" PYTHONNOUSERSITE=1 PYTHONPATH="${{PYTHONPATH:+$PYTHONPATH:}}$here/packages"
export LD_LIBRARY_PATH="$here/lib${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"
export NUMBA_CACHE_DIR="${{NUMBA_CACHE_DIR:-$here/kernels}}"
exec "$here/bin/{_VERSION}" "$@"
"""


def packed_environment(more_packages: Sequence[str] = ()) -> Path:
    """Built once for each state of its files, and cached."""
    members = dict(sorted([*_interpreter(), *_packages(["alsolike", *more_packages])]))
    state = [(name, path.stat().st_size, path.stat().st_mtime_ns) for name, path in members.items()]
    digest = hashlib.sha256(repr([_LAUNCHER_TEXT, state]).encode()).hexdigest()[:16]
    archive = cache_folder() / "environments" / f"alsolike-{digest}.tar.gz"
    if not archive.exists():
        logger.info("Packing %s files of this Python and its packages into %s", f"{len(members):,}", archive)
        archive.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=archive.parent) as scratch:
            _write(partial := Path(scratch) / archive.name, members)
            partial.rename(archive)
    return archive


def _write(path: Path, members: dict[str, Path]) -> None:
    with tarfile.open(path, "w:gz", compresslevel=1, dereference=True) as archive:
        launcher = tarfile.TarInfo(LAUNCHER)
        launcher.size, launcher.mode = len(_LAUNCHER_TEXT), 0o755
        archive.addfile(launcher, io.BytesIO(_LAUNCHER_TEXT.encode()))
        for name, file in members.items():
            archive.add(file, name)


def _interpreter() -> Iterator[tuple[str, Path]]:
    yield f"bin/{_VERSION}", Path(sys.executable).resolve()
    base = Path(sys.base_prefix)
    # A Python in a folder of its own may bring C libraries, such as a newer OpenSSL. The system's stay behind.
    for library in (base / "lib").glob(f"lib{_VERSION}*.so.*" if str(base) in _SYSTEM_PREFIXES else "*.so*"):
        if library.is_file():
            yield f"lib/{library.name}", library
    for entry in (standard := Path(sysconfig.get_path("stdlib"))).iterdir():
        if entry.name not in _NEEDLESS and not entry.name.startswith("config-"):
            yield from _files(entry, standard, _LIBRARY)


def _packages(names: list[str]) -> Iterator[tuple[str, Path]]:
    own = Path(alsolike.__file__).parent  # an editable install does not list its files
    yield from _files(own, own.parent, "packages")
    for name, distribution in _with_dependencies(names).items():
        for file in distribution.files or []:
            is_wanted = name != "alsolike" or file.parts[0].endswith(".dist-info")
            if is_wanted and not {"..", "__pycache__"} & set(file.parts) and Path(file.locate()).is_file():
                yield f"packages/{file.as_posix()}", Path(file.locate())


def _with_dependencies(names: list[str]) -> dict[str, metadata.Distribution]:
    found: dict[str, metadata.Distribution] = {}
    wanted, seen = [Requirement(name) for name in names], set()
    for requirement in wanted:
        name, extras = canonicalize_name(requirement.name), frozenset({"", *requirement.extras})
        if name in _FROM_SPARK or (name, extras) in seen:
            continue
        seen.add((name, extras))
        try:
            found[name] = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            raise InputError(
                f"The package {name} is not installed here, so it cannot be shipped. Install it."
            ) from None
        for needed in map(Requirement, found[name].requires or []):
            if not needed.marker or any(needed.marker.evaluate({"extra": extra}) for extra in extras):
                wanted.append(needed)
    return found


def _files(entry: Path, root: Path, into: str) -> Iterator[tuple[str, Path]]:
    for path in entry.rglob("*") if entry.is_dir() else [entry]:
        if path.is_file() and "__pycache__" not in path.parts:
            yield f"{into}/{path.relative_to(root).as_posix()}", path
