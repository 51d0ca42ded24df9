"""A module in memory as a function source: a copy that another process can build.

The user's own classes and functions are copied as they are now, with the globals that they use.
Their files may have been edited since they were imported, and a notebook's have none.
"""

import contextlib
import copy
import dis
import io
import pickle
import sys
import threading
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
import torch
from torch import nn
from torch.nn.utils import parametrize

from exportproof.cache import authors
from exportproof.checking.examples import Form
from exportproof.errors import ExportproofError, describe
from exportproof.sources.branches import FRAMEWORKS

BUILDER = """from functools import partial
from exportproof.checking.copying import load
build = partial(load, {file!r}, {path!r})
"""
LOCKS = {type(threading.Lock()): threading.Lock, type(threading.RLock()): threading.RLock}
CACHED = type(lru_cache(len))
OF_THE_IMPORT = ("__builtins__", "__loader__", "__spec__")


def eager(source: Any) -> nn.Module:
    if not isinstance(source, nn.Module):
        raise ExportproofError(
            "The source is a torch.nn.Module, a checkpoint's folder, a Hub id or \"file.py:function"
            f'", and not {type(source).__name__}.'
        )
    return getattr(source, "_orig_mod", source)  # as it was before torch.compile


def save(module: nn.Module, form: Form | None, folder: Path) -> str:
    """Returns the `source` that builds the copy."""
    file, builder = folder / "module.pt", folder / "module.py"
    imported: list[ModuleType] = []  # it is filled as the module is pickled, and so comes last
    pickler = type("Pickler", (_Pickler,), {"imported": imported})
    pickling: Any = SimpleNamespace(__name__="cloudpickle", Pickler=pickler)
    try:
        with _users_code_by_value():
            torch.save((module, form, imported), file, pickling, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, TypeError, ValueError, RuntimeError) as error:
        raise ExportproofError(
            f"The module cannot be copied to the process that checks it ({describe(error, 200)}). "
            "Take that out of its attributes, its hooks and the globals that they use, or give "
            'the source as "file.py:function".'
        ) from error
    path = [str(Path(entry).absolute()) for entry in sys.path]
    builder.write_text(BUILDER.format(file=str(file), path=path), encoding="utf-8")
    return f"{builder}:build"


def load(file: str, path: list[str]) -> nn.Module:
    sys.path += [entry for entry in path if entry not in sys.path]
    module, form, imported = torch.load(file, "cpu", weights_only=False)  # we have just saved it
    sys.modules.update({own.__name__: own for own in imported})
    if form is None or (form.is_plain and not form.args):  # as the workflow calls it
        return module
    if isinstance(module, torch.jit.ScriptModule):  # it takes no hooks
        module = _Holder(module)
    module.register_forward_pre_hook(form, prepend=True, with_kwargs=True)
    module.forward = partial(
        module.forward
    )  # no method, so the task leaves the nesting to the hook
    return module


def save_settings(module: Any, folder: Path) -> tuple[str | None, str | None]:
    """Of a transformers model: a folder with its config, and what it was loaded from."""
    if not hasattr(getattr(module, "config", None), "save_pretrained"):
        return None, None
    config = copy.deepcopy(module.config)
    config.architectures = [type(module).__name__]
    folder.mkdir()
    config.to_json_file(folder / "config.json")
    return str(folder), config.name_or_path or None


class _Holder(nn.Module):
    def __init__(self, script: nn.Module):
        super().__init__()
        self.script = script

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.script(*args, **kwargs)


class _Pickler(cloudpickle.Pickler):
    imported: list[ModuleType]  # the user's modules that a function imports only when it runs

    def reducer_override(self, value: Any) -> Any:
        """For what is common in a model, and refuses to be pickled."""
        kind = type(value)
        if kind is FunctionType:
            self.imported += [own for own in _imports_of(value) if own not in self.imported]
        if kind is CACHED and _is_own(value.__module__):  # which would be pickled by its name
            return _cached, (value.__wrapped__, value.cache_parameters())
        if kind in LOCKS:
            return LOCKS[kind], ()
        if issubclass(kind, torch.jit.ScriptModule):
            torch.jit.save(value, buffer := io.BytesIO())
            return _script, (buffer.getvalue(),)
        if issubclass(kind, nn.Module) and parametrize.is_parametrized(value):  # as by weight_norm
            return _blank, (kind,), vars(value)
        if kind is ModuleType and _is_users(value):  # cloudpickle's way breaks on a circular import
            names = {name: item for name, item in vars(value).items() if name not in OF_THE_IMPORT}
            return ModuleType, (value.__name__,), names
        return super().reducer_override(value)


def _imports_of(function: FunctionType) -> Iterator[ModuleType]:
    code = function.__code__
    if _is_own(function.__module__) and "IMPORT_NAME" in (
        op.opname for op in dis.get_instructions(code)
    ):
        words = {word for name in code.co_names for word in name.split(".")}
        for name, module in list(sys.modules.items()):
            if (
                name.rpartition(".")[2] in words
                and type(module) is ModuleType
                and _is_users(module)
            ):
                yield module


def _is_own(name: str) -> bool:
    return name not in sys.modules or name == "__main__" or _is_users(sys.modules[name])


def _cached(function: Any, settings: dict[str, Any]) -> Any:
    return lru_cache(**settings)(function)


def _script(saved: bytes) -> nn.Module:
    return torch.jit.load(io.BytesIO(saved), map_location="cpu")


def _blank(kind: type) -> object:
    return object.__new__(kind)


def _is_users(module: ModuleType) -> bool:
    file = vars(module).get("__file__")
    if not isinstance(file, str) or not file.endswith(".py") or "/site-packages/" in file:
        return False
    return module.__name__.partition(".")[0] not in FRAMEWORKS and not (
        authors.is_installed(Path(file))
    )


@contextlib.contextmanager
def _users_code_by_value() -> Iterator[None]:
    already = cloudpickle.list_registry_pickle_by_value()
    modules = [
        module
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType and module.__name__ == name
        if name not in already and _is_users(module)
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
