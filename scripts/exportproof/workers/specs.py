"""How to start a backend, as a step is told it."""

from pathlib import Path

from msgspec import Struct

from exportproof.cache import interpreters
from exportproof.cache.digests import Digests
from exportproof.records.runs import BackendOptions
from exportproof.sources.specs import Code, ModelSpec


class Interpreter(Struct, frozen=True):
    """A Python of the user's, with an environment of its own."""

    path: Path

    def fingerprint(self, digests: Digests) -> object:
        return interpreters.fingerprint(self.path, digests)


class BackendSpec(Struct, frozen=True):
    """A runtime with its options, and all else that it takes to start one row."""

    options: BackendOptions
    interpreter: Interpreter | None = None
    model: ModelSpec | None = None  # for a backend that builds the source
    python: Code | None = None
    preloads: tuple[Path, ...] = ()  # system libraries that stand in for the runtime's own
