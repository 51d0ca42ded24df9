"""Import a user's `file.py:name`, with the files beside it."""

import contextlib
import functools
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from exportproof.cache import authors, bytecode
from exportproof.errors import ExportproofError, describe


def load_attribute(file: Path, name: str) -> Any:
    module = _import(file)
    if not hasattr(module, name):
        own = [
            n for n, v in vars(module).items() if getattr(v, "__module__", None) == module.__name__
        ]
        raise ExportproofError(
            f'{file.name} has no "{name}". It defines: {", ".join(own) or "nothing"}.'
        )
    return getattr(module, name)


@contextlib.contextmanager
def running(file: Path) -> Iterator[None]:
    """Run the user's code in its own folder, and tell its failure by its own line."""
    try:
        with contextlib.chdir(file.parent):
            yield
    except (Exception, SystemExit) as error:
        if isinstance(error, ExportproofError):
            raise
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not authors.is_installed(Path(frame.filename))]
        own = [frame for frame in own if not frame.filename.startswith("<")]
        place = f"{Path(own[-1].filename).name}, line {own[-1].lineno}" if own else file.name
        raise ExportproofError(f"{place}: {describe(error)}") from error


@functools.cache
def _import(file: Path) -> Any:
    if str(file.parent) not in sys.path:
        sys.path.insert(0, str(file.parent))
    bytecode.distrust()
    loaded = sys.modules.get(file.stem)
    if getattr(loaded, "__file__", None) == str(file):
        return loaded
    name = f"_user_{file.stem}" if loaded else file.stem
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    with running(file):
        spec.loader.exec_module(module)
    return module
