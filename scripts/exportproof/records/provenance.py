"""`step.json`, in every folder of results: what made it, from what, and what it holds."""

from dataclasses import dataclass, field

FILE = "step.json"


@dataclass(frozen=True)
class Search:
    """Something that the user's code asked of the file system, and the answer that it got."""

    kind: str  # see cache/searches.py
    place: str
    what: str  # such as a pattern, or the names of modules
    found: str | None  # None: nothing


@dataclass(frozen=True)
class Provenance:
    step: str
    key: str
    digest: str  # of `files` and `error`: what later steps are keyed by
    files: dict[str, str]  # SHA-256 by relative path
    inputs: dict[str, str]  # by role: the digest of an earlier step, or one of its facets
    packages: dict[str, str | None]  # None: not installed
    settings: str = ""  # the digest of the step's parameters and of the user's files in them
    host: str | None = None
    error: str | None = None  # the step broke, and has no files
    retry: bool = False  # try it again on the next run
    facets: dict[str, str] = field(default_factory=dict)  # narrower things to be keyed by
    watched: dict[str, str | None] = field(default_factory=dict)  # what the user's code read
    searched: tuple[Search, ...] = ()  # and what it looked for

    def dependencies(self) -> list[Search]:
        """Both of those. A file that was read is a search of the kind "content"."""
        read = (Search("content", name, "", digest) for name, digest in self.watched.items())
        return [*read, *self.searched]
