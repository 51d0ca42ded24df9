"""What a step turns out to depend on, beyond its key: all that the user's own code reads.

A function that builds a model can import anything and load weights from anywhere. So we watch
it run, as a compiler writes a dependency file, and keep its result only while those files and
packages stay the same. The state is global because audit hooks are, and a process runs one step.
"""

import functools
import importlib.metadata
import os
import site
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from exportproof.locations import PACKAGE

# These open their files in compiled code, out of an audit hook's sight.
NATIVE_READERS = (
    ("safetensors", "safe_open"),
    ("safetensors.mlx", "safe_open"),
    ("safetensors.numpy", "safe_open"),
    ("safetensors.torch", "safe_open"),
    ("mlx.core", "load"),
    ("torch.jit", "load"),
    ("onnxruntime", "InferenceSession.__init__"),
    ("h5py", "File.__init__"),
)
SYSTEM_FOLDERS = ("/proc", "/sys", "/dev", "/etc", "/usr/lib", "/usr/share", "/System", "/Library")

files: set[Path] = set()  # named by a step itself; they may be missing
packages: set[str] = set()
imported: set[str] = set()  # top-level modules that the user's files import
_read: set[str] = set()
_written: set[str] = set()


def forget() -> None:
    """A forked step starts with nothing seen, whatever its parent has loaded."""
    for seen in (files, packages, imported, _read, _written):
        seen.clear()


@functools.cache
def start() -> None:
    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            path, _, flags = arguments
            _note(path, _written if flags & (os.O_WRONLY | os.O_RDWR) else _read)

    sys.addaudithook(audit)
    patch_readers()


@functools.cache
def patch_readers() -> None:
    import wrapt

    def spy(reader: Callable[..., Any], _: object, arguments: Any, keywords: Any) -> Any:
        for argument in (*arguments[:1], *keywords.values()):
            if not isinstance(argument, bytes):  # that is a model in memory, and no path
                _note(argument, _read)
        return reader(*arguments, **keywords)

    for module, name in NATIVE_READERS:
        patch = functools.partial(wrapt.wrap_function_wrapper, name=name, wrapper=spy)
        wrapt.register_post_import_hook(patch, module)


def is_installed(path: Path) -> bool:
    """Whether a file belongs to Python, a package, a download cache or the system."""
    return "site-packages" in path.parts or any(map(path.is_relative_to, _installed_folders()))


def seen_files(results: Path) -> set[Path]:
    """The user's files that were read. Results are left out: the keys cover those."""
    read = (Path(name).resolve() for name in _read - _written)
    return files | {
        path
        for path in read
        if path.is_file()
        and path.suffix != ".pyc"
        and not is_installed(path)
        and not path.is_relative_to(results)
    }


def seen_packages() -> set[str]:
    unknown = imported - sys.stdlib_module_names - {"exportproof"}
    # Mapping modules to packages reads every installed package's file list, so avoid it if we can.
    plain = unknown & {"numpy", "torch", "transformers", "safetensors", "mlx"}
    unknown = {name for name in unknown - plain if _is_library(name)}
    owners = importlib.metadata.packages_distributions() if unknown else {}
    return packages | plain | {owner for name in unknown for owner in owners.get(name, ())}


def _is_library(name: str) -> bool:
    module = sys.modules.get(name)
    places = getattr(module, "__path__", None) or [getattr(module, "__file__", None)]
    return any(place and is_installed(Path(place)) for place in places)


def _note(path: object, into: set[str]) -> None:
    if isinstance(path, str | bytes | os.PathLike):
        into.add(os.path.abspath(os.fsdecode(path)))  # noqa: PTH100  (resolving is slow: later)


@functools.cache
def _installed_folders() -> list[Path]:
    libraries = [Path(os.__file__).parent, *map(Path, site.getsitepackages())]
    home = Path.home()
    caches = [home / ".cache", home / ".keras", Path(os.environ.get("HF_HOME", home / ".cache"))]
    return [path.resolve() for path in (PACKAGE, *libraries, *caches, *map(Path, SYSTEM_FOLDERS))]
