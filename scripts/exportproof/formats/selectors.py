"""Which ops a `keep_fp32` selector picks, in any format."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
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


_GATHERED: ContextVar[set[Site] | None] = ContextVar("gathered", default=None)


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
def across_graphs(selectors: Sequence[Selector]) -> Iterator[None]:
    """While an artifact's graphs are exported, let a selector match in any one of them."""
    gathered: set[Site] = set()
    token = _GATHERED.set(gathered)
    try:
        yield
    finally:
        _GATHERED.reset(token)
    require_sites(selectors, gathered)


def require_sites(selectors: Sequence[Selector], sites: Iterable[Site]) -> None:
    """Refuse a selector that picks nothing: the artifact would silently keep nothing for it."""
    present = set(sites)
    if (gathered := _GATHERED.get()) is not None:
        gathered |= present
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
