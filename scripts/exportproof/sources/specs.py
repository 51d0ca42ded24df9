"""Where a model comes from, as a step is told it."""

from pathlib import Path
from typing import Any

from msgspec import Struct

from exportproof.cache.digests import Digests, files_under
from exportproof.sources.selection import needed_files


class Code(Struct, frozen=True):
    """`file.py:name`. What the file imports and reads is watched as it runs."""

    file: Path
    name: str
    depends_on: tuple[Path, ...] = ()

    def __str__(self) -> str:
        return f"{self.file.name}:{self.name}"

    def fingerprint(self, digests: Digests) -> object:
        """With the file's name, from which code can work out what else to read."""
        return [str(self), *map(digests.path, (self.file, *self.depends_on))]


class HubRepo(Struct, frozen=True):
    repo: str
    revision: str | None
    pin: str  # under results/: where a revision that is no commit hash is recorded


class CheckpointFolder(Struct, frozen=True):
    path: Path

    def needed(self) -> list[str]:
        return needed_files(files_under(self.path), with_code=True)

    def fingerprint(self, digests: Digests) -> object:
        return digests.files(self.path, self.needed())


class CheckpointSpec(Struct, frozen=True, tag="checkpoint"):
    hub: HubRepo | None = None
    folder: CheckpointFolder | None = None
    builder: Code | None = None
    trust_remote_code: bool = False
    subfolder: str | None = None
    packed: Path | None = None  # a file of weights that holds a whole checkpoint


class ModelSpec(Struct, frozen=True):
    """How to build a model's task and source from its checkpoint."""

    task: str | Code | None = None  # None: as inferred from the checkpoint
    builder: Code | None = None
    trust_remote_code: bool = False
    options: dict[str, Any] = {}  # the task's own
    option_files: dict[str, Path] = {}
