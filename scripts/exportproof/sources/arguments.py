"""Flat, named tensors as the arguments of a forward() that takes a dict or a list of them."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import nn

# By input: the argument that it goes into, and then its key or index at each level.
Routes = Mapping[str, tuple[str, ...]]
CONTAINER = re.compile("dict|mapping|list|tuple|sequence", re.IGNORECASE)
ITEM = re.compile(r"args_(\d+)(?:_(.+))?")  # of a tuple of arguments, or a part of one
DEEPER = re.compile(r"__|\.")  # a key may have a single _ of its own, and Core ML takes no dot


def call(module: "nn.Module", inputs: Mapping[str, Any]) -> object:
    return module(**arguments(inputs, routes_of(module, inputs)))


def routes_of(module: "nn.Module", names: Iterable[str]) -> Routes | None:
    """Where each input goes, or None if each is an argument.

    `batch_mask` is a key of the argument `batch`, and `images_0` an item of the list `images`.
    Where just one argument is missing, its name may be left out.
    """
    # A hook that is given the keywords may arrange them itself.
    if module._forward_pre_hooks_with_kwargs or not inspect.ismethod(forward := module.forward):
        return None
    return _routes(forward.__func__, tuple(names))


def arguments(inputs: Mapping[str, Any], routes: Routes | None) -> Mapping[str, Any]:
    if routes is None:
        return inputs
    tree: dict[str, Any] = {}
    for name, (*branches, leaf) in routes.items():
        functools.reduce(lambda at, key: at.setdefault(key, {}), branches, tree)[leaf] = inputs[
            name
        ]
    return {name: _with_lists(value) for name, value in tree.items()}


@functools.lru_cache  # as calls are timed
def _routes(forward: Callable[..., object], names: tuple[str, ...]) -> Routes | None:
    _, *parameters = inspect.signature(forward).parameters.values()
    named = {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    free = sorted(named.keys() - {*names}, key=len, reverse=True)
    missing = [named[name] for name in free if named[name].default is inspect.Parameter.empty]
    strangers = [name for name in names if name not in named]
    items = [m for name in strangers if (m := ITEM.fullmatch(name)) and int(m[1]) < len(named)]
    if items and len(items) == len(names):
        return {m[0]: ([*named][int(m[1])], *(DEEPER.split(m[2]) if m[2] else ())) for m in items}
    if not strangers or (not missing and any(p.kind is p.VAR_KEYWORD for p in parameters)):
        return None
    routes: dict[str, tuple[str, ...]] = {name: (name,) for name in names}
    prefixed = re.compile(rf"({'|'.join(free)})(?:__|[._])(.+)")
    if free and all(found := [prefixed.fullmatch(name) for name in strangers]):
        return routes | {m[0]: (m[1], *DEEPER.split(m[2])) for m in filter(None, found)}
    if len(missing) != 1:
        return None
    # One stray name is more likely a misspelt argument than a dict of one.
    if len(strangers) == 1 and not CONTAINER.search(str(missing[0].annotation)):
        return None
    # numpy.savez calls the arrays that it gets without names arr_0, arr_1, …
    keys = {name: DEEPER.split(re.sub(r"^arr_(?=\d+$)", "", name)) for name in strangers}
    return routes | {name: (missing[0].name, *key) for name, key in keys.items()}


def _with_lists(value: Any) -> Any:
    """A dict whose keys count from 0 is a list."""
    if not isinstance(value, dict):
        return value
    indices = list(map(str, range(len(value))))
    if value.keys() == {*indices}:
        return [_with_lists(value[index]) for index in indices]
    return {key: _with_lists(item) for key, item in value.items()}
