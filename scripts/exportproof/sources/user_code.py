"""Import a user's `file.py:name`, with the files beside it."""

import ast
import contextlib
import functools
import importlib.machinery
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import CodeType
from typing import Any

from exportproof.cache import watch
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
        own = [frame for frame in frames if not watch.is_installed(Path(frame.filename))]
        own = [frame for frame in own if not frame.filename.startswith("<")]
        place = f"{Path(own[-1].filename).name}, line {own[-1].lineno}" if own else file.name
        raise ExportproofError(f"{place}: {describe(error)}") from error


@functools.cache
def _import(file: Path) -> Any:
    if str(file.parent) not in sys.path:
        sys.path.insert(0, str(file.parent))
    sys.path_hooks.insert(0, functools.partial(_find_beside, file.parent))
    sys.path_importer_cache.pop(str(file.parent), None)
    loaded = sys.modules.get(file.stem)
    if getattr(loaded, "__file__", None) == str(file):
        return loaded
    name = f"_user_{file.stem}" if loaded else file.stem
    spec = importlib.util.spec_from_file_location(name, file, loader=_FreshLoader(name, str(file)))
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    with running(file):
        spec.loader.exec_module(module)
    return module


class _FreshLoader(importlib.machinery.SourceFileLoader):
    """Never reads bytecode, which Python trusts after an edit that keeps a file's size and time."""

    def get_code(self, fullname: str) -> CodeType:
        tree = ast.parse(self.get_data(self.path), self.path)
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                watch.imported.update(alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                watch.imported.add(node.module.partition(".")[0])
        return compile(tree, self.path, "exec", dont_inherit=True)


def _find_beside(folder: Path, entry: str) -> importlib.machinery.FileFinder:
    path = Path(entry).resolve()
    if not path.is_dir() or not path.is_relative_to(folder) or watch.is_installed(path):
        raise ImportError("not the user's")
    extensions = (importlib.machinery.ExtensionFileLoader, importlib.machinery.EXTENSION_SUFFIXES)
    return importlib.machinery.FileFinder(entry, extensions, (_FreshLoader, [".py"]))
