"""Which ops a `keep_fp32` selector picks, in any format."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

import yaml

from exportproof.errors import ExportproofError
from exportproof.records.artifacts import Selector

OWN_CODE = "."  # the glob that takes the model's own ops, and none of its modules'


class Site(NamedTuple):
    """An op, as a selector sees it."""

    module: str  # the dotted path, as in `named_modules()`; the root's is ""
    op_type: str


@dataclass
class _Gathered:
    """What the graphs of one artifact have shown so far."""

    sites: set[Site] = field(default_factory=set)
    is_compressed: bool = False
    refusal: str = ""  # should none be compressed


_GATHERED: ContextVar[_Gathered | None] = ContextVar("gathered", default=None)


def matches(selector: Selector, site: Site) -> bool:
    if site.op_type in selector.except_op or (selector.op and site.op_type not in selector.op):
        return False
    return selector.module is None or _is_within(site.module, selector.module)


def pin_of(selectors: Sequence[Selector]) -> str:
    """As one line of YAML, for the config."""
    entries = [
        {key: value if key == "module" else list(value) for key, value in vars(s).items() if value}
        for s in selectors
    ]
    return yaml.safe_dump(entries, default_flow_style=True, sort_keys=False, width=2**30).strip()


def _is_within(path: str, glob: str) -> bool:
    # With a dot at each end, "*.layer.5.*" takes in the ops of `layer.5` itself too.
    spellings = (path, f"{path}.", f".{path}", f".{path}.")
    patterns = (glob, f"{glob}.*") if glob else (glob,)
    return any(fnmatchcase(text, pattern) for text in spellings for pattern in patterns)


@contextlib.contextmanager
def across_graphs(selectors: Sequence[Selector], count: int) -> Iterator[None]:
    """While several graphs are exported, put off each refusal until it is true of them all."""
    gathered = _Gathered() if count > 1 else None
    token = _GATHERED.set(gathered)
    try:
        yield
    finally:
        _GATHERED.reset(token)
    if gathered:
        require_sites(selectors, gathered.sites)
        if gathered.refusal and not gathered.is_compressed:
            raise ExportproofError(gathered.refusal)


def require_compression(is_compressed: bool, refusal: str) -> None:
    """Refuse an artifact that is left with nothing to compress."""
    if (gathered := _GATHERED.get()) is not None:
        gathered.is_compressed |= is_compressed
        gathered.refusal = refusal
    elif not is_compressed:
        raise ExportproofError(refusal)


def require_sites(selectors: Sequence[Selector], sites: Iterable[Site]) -> None:
    """Refuse a selector that picks nothing: the artifact would silently keep nothing for it."""
    present = set(sites)
    if (gathered := _GATHERED.get()) is not None:
        gathered.sites |= present
        return
    for number, selector in enumerate(selectors, 1):
        if not any(matches(selector, site) for site in present):
            raise ExportproofError(f"keep_fp32 selector {number} {_why_not(selector, present)}")


def _why_not(selector: Selector, sites: set[Site]) -> str:
    within = [site for site in sites if matches(Selector(selector.module), site)]
    if within:
        place = "This model" if selector.module is None else f'"{selector.module}"'
        wanted = ", ".join(selector.op) or f"anything but {', '.join(selector.except_op)}"
        types = ", ".join(sorted({site.op_type for site in within}))
        return f"matches no op: it asks for {wanted}. {place} has these ops: {types}."
    parts = [site.module.split(".") for site in sites]
    paths = sorted({".".join(path[: end + 1]) for path in parts for end in range(len(path))})
    nearest = difflib.get_close_matches(selector.module or "", paths, n=1, cutoff=0)
    hint = f' Did you mean "{nearest[0]}"?' if any(nearest) else ""
    return f'matches no op: no module called "{selector.module}" has any.{hint}'
