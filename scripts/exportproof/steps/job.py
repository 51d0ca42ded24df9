"""What a step is given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from exportproof.cache.digests import hash_file
from exportproof.cache.store import Receipt

FORECAST_FACETS = "facets.json"  # the last file of a forecast


@dataclass
class Job:
    out: Path  # an empty folder, which becomes the step's result
    inputs: Mapping[str, Receipt]  # by role
    results: Path
    project: Path
    timeout: float
    threads: int = 1  # no key covers it, so it is only for work whose result it does not change
    forecast: Path | None = None  # a folder for what an export expects to make, if that is wanted
    facets: dict[str, str] = field(default_factory=dict)  # a step may add to these
    retry: bool = False  # a step sets this when a part of it broke
    say: Callable[[str], None] = print  # a line for the user; what is printed goes to the log
    digests: dict[str, str] = field(default_factory=dict)  # by path inside `out`

    def digest(self, path: Path) -> str:
        """Of a file in `out` that is final. The store then need not read it again."""
        digest = self.digests[path.relative_to(self.out).as_posix()] = hash_file(path)
        return digest

    def folder(self, role: str) -> Path:
        return self.results / self.inputs[role].folder

    def optional(self, role: str) -> Path | None:
        return self.folder(role) if role in self.inputs else None
