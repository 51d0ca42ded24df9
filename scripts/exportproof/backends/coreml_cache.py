"""Compiled Core ML models, each at a path that lasts.

Core ML keeps caches of its own for every path that it loads, and never frees them (coremltools
issues 2108 and 2549). A fresh path for each process would fill the disk.
"""

import hashlib
import json
import shutil
import tempfile
import time
from pathlib import Path

import coremltools as ct
from coremltools.models import utils

COMPILED, SECONDS = "model.mlmodelc", "seconds.json"


def compiled(path: Path, digest: str) -> tuple[Path, float | None]:
    """The model for Core ML to load, and how long it took to compile when that was done."""
    if path.suffix == ".mlmodelc" and not _has_links(path):
        return path, None
    # An artifact has one folder, in which only its latest contents are kept.
    own = Path.home() / "Library/Caches/exportproof" / _short(path.absolute())
    folder = own / _short((digest or _digest(path), utils._macos_version(), ct.__version__))
    if not _is_whole(folder):
        for old in (old for old in own.glob("[!.]*") if old != folder or not _is_whole(old)):
            shutil.rmtree(old, ignore_errors=True)
        own.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=own) as scratch:
            made = _compile(path, Path(scratch))
            try:
                made.rename(folder)
            except OSError:
                if not _is_whole(folder):  # or else another row was first
                    raise
    return folder / COMPILED, json.loads((folder / SECONDS).read_text())


def _is_whole(folder: Path) -> bool:
    return all((folder / name).exists() for name in (COMPILED, SECONDS))


def _compile(path: Path, scratch: Path) -> Path:
    made, seconds = scratch / "made", None
    made.mkdir()
    if path.suffix == ".mlmodelc":
        shutil.copytree(path, made / COMPILED)
    else:
        source = shutil.copytree(path, scratch / path.name) if _has_links(path) else path
        start = time.perf_counter()
        utils.compile_model(str(source), str(made / COMPILED))
        seconds = time.perf_counter() - start
    (made / SECONDS).write_text(json.dumps(seconds))
    return made


def _has_links(path: Path) -> bool:
    """Core ML refuses weights behind a symbolic link, as all files in the Hub's cache are."""
    return any(file.is_symlink() for file in (path, *path.rglob("*")))


def _digest(path: Path) -> str:
    digests = []
    for file in sorted(file for file in path.rglob("*") if file.is_file()):
        with file.open("rb") as opened:
            digests.append(hashlib.file_digest(opened, "sha256").hexdigest())
    return _short(digests)


def _short(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]
