"""Whose a file is, and on whose behalf a call is made: the user's, a library's or Python's."""

import functools
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

from exportproof.locations import PACKAGE

SITE_NAMES = {"site-packages", "dist-packages"}
SYSTEM_FOLDERS = ("/etc", "/usr/lib", "/usr/share", "/System", "/Library")
# Thousands of files each, and wanted by most models: these are known by their versions alone.
LARGE = {"mlx", "numpy", "safetensors", "torch", "transformers"}
# Parts of Python that look at files for reasons of their own, and functions that do so on the way
# to something that is noted as a whole.
INQUISITIVE = ("importlib.metadata", "inspect", "linecache", "platform", "sysconfig", "tempfile")
ON_THE_WAY = {"realpath", "resolve", "makedirs", "mkdir", "rmtree", "which", "_fill_cache"}
ON_THE_WAY |= {"glob", "rglob", "_iglob", "walk", "_walk"}
STEP_ENTRY = str(PACKAGE / "engine" / "isolation.py")
STDLIB = Path(os.__file__).parent

imported: set[str] = set()  # top-level modules that the user's own files import
ours: set[str] = set()  # and the modules of this package that they do


@dataclass
class Caller:
    """What lies on the stack between a call and the nearest code of the user's."""

    function: str = ""  # the one of Python's that was called first, such as "getsize"
    on_the_way: bool = False
    through_library: bool = False


def caller(in_pool: bool = False) -> Caller | None:
    """How the user's code came to make the present call, or None if it is not made for that code.

    Python's own reasons are not the user's, nor is a library's import. A pool's thread cannot tell.
    """
    found = Caller()
    for author, frame in _stack():
        function = frame.f_code.co_name
        if author == "user":
            return found
        if function == "<module>":
            return None
        if author == "python":
            if str(frame.f_globals.get("__name__")).startswith(INQUISITIVE):
                return None
            found.on_the_way |= function in ON_THE_WAY
            found.function = found.function if found.through_library else function
        elif author != "ours":
            found.through_library = True
    return found if in_pool else None


def is_users_import() -> bool:
    """Whether the present import is the user's, or that of a small library that theirs uses."""
    return next((a for a, _ in _stack() if a == "user" or a in LARGE), None) == "user"


def _stack() -> Iterator[tuple[str, FrameType]]:
    """The frames of the step, innermost first, each with its author."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and (file := frame.f_code.co_filename) != STEP_ENTRY:
        author = _author(file)
        is_borrowed = author not in ("user", "python", "ours") and is_followed(author)
        yield "user" if is_borrowed else author, frame
        frame = frame.f_back


def is_library(path: Path) -> bool:
    """Whether a file belongs to Python, to an installed package or to us."""
    if not SITE_NAMES.isdisjoint(path.parts):
        return True
    # torch 2.9 writes a module of its own into a temporary folder, and puts that on sys.path.
    writer = sys.modules.get("torch.distributed.nn.jit.instantiator")
    generated = getattr(writer, "INSTANTIATED_TEMPLATE_DIR_PATH", PACKAGE)
    return f"{path}/".startswith((*_library_prefixes(), f"{generated}/"))


def is_installed(path: Path) -> bool:
    """Whether a file belongs to a library, a download cache or the system."""
    caches = (Path.home() / ".cache", Path.home() / ".keras", hub_home())
    return is_library(path) or is_systems(path) or any(map(path.is_relative_to, caches))


def is_systems(path: Path) -> bool:
    return any(map(path.is_relative_to, SYSTEM_FOLDERS))


def hub_home() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    return Path(os.environ.get("HF_HOME", f"{cache}/huggingface")).expanduser()


def library_of(path: Path) -> str | None:
    """The top-level module that an installed file is part of."""
    sites = [index for index, part in enumerate(path.parts[:-1]) if part in SITE_NAMES]
    return path.parts[sites[-1] + 1].partition(".")[0] if sites else None


def is_followed(module: str | None) -> bool:
    """Whether an installed module's files are watched as the user's own are.

    They are where no index stands behind its version, and where it is plain Python that the user's
    code imports. A binary wheel's files differ by platform, and results must travel.
    """
    if not module or not imported or module in LARGE or module == "exportproof":
        return False
    owners = owners_of(module)
    return not owners or any(o.is_local or (o.is_pure and module in imported) for o in owners)


@dataclass(frozen=True)
class Owner:
    """An installed package."""

    name: str
    is_local: bool  # installed from a folder, a file or a repository
    is_pure: bool


@functools.cache
def owners_of(module: str) -> list[Owner]:
    """`packages_distributions` takes a second over this, as it parses every line of every list."""
    found = []
    for folder, record in _records():
        if f"\n{module}/" in record or f"\n{module}." in record:
            by_conda = "conda" in _text(folder / "INSTALLER")
            local = (folder / "direct_url.json").exists() and not by_conda
            pure = "-none-any" in _text(folder / "WHEEL")
            found.append(Owner(folder.stem.partition("-")[0].replace("_", "-"), local, pure))
    return found


@functools.cache
def _records() -> list[tuple[Path, str]]:
    sites = (Path(entry) for entry in sys.path if Path(entry).name in SITE_NAMES)
    folders = [folder for place in sites for folder in place.glob("*.*-info")]
    listed = (
        _text(f / "RECORD") or _text(f / "top_level.txt").replace("\n", "/\n") for f in folders
    )
    return [(folder, f"\n{text}") for folder, text in zip(folders, listed, strict=True)]


def _text(file: Path) -> str:
    return file.read_text(errors="replace") if file.is_file() else ""


@functools.cache
def _author(file: str) -> str:
    """One of "user", "python" and "ours", or the top-level module of a library."""
    path = Path(file)
    if file.startswith("<") or not path.is_absolute():
        return "python" if file.startswith("<") or path.suffix != ".py" else "user"
    if path.is_relative_to(PACKAGE):
        return "ours"
    return library_of(path) or ("python" if is_library(path) else "user")


@functools.cache
def _library_prefixes() -> tuple[str, ...]:
    folders = (PACKAGE, STDLIB, STDLIB.with_name(f"{STDLIB.name.replace('.', '')}.zip"))
    return tuple(f"{path}/" for folder in folders for path in (folder, folder.resolve()))
