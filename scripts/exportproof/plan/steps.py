"""The plan: every step of a run, with its parameters and what it needs."""

from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from exportproof.parts import Entry
from exportproof.plan.specs import Spec
from exportproof.records import files
from exportproof.records.kinds import KINDS, Kind, place
from exportproof.records.provenance import Provenance


class Need(msgspec.Struct, frozen=True):
    """An earlier step, and what of it a key covers.

    That is its files; or one of the facets that it publishes; or its `origin`, which adds the
    code and versions that made them. With the facet `task`, it also covers the task so named.
    """

    step: str
    facet: str | None = None


class Step(msgspec.Struct, frozen=True):
    name: str  # model, model/artifact or model/artifact/backend
    spec: Spec
    inputs: dict[str, Need] = {}  # by role
    packages: tuple[str, ...] = ()
    code: tuple[str, ...] = ()  # modules and packages of ours that it loads by name
    entries: tuple[str, ...] = ()  # of the registry, written out
    anchors: dict[str, Path] = {}  # the folders that watched files are named from
    preload: tuple[str, ...] = ()  # slow imports that it will make, which steps can share

    @property
    def kind(self) -> str:
        return str(self.spec.__struct_config__.tag)

    @property
    def traits(self) -> Kind:
        return KINDS[self.kind]

    @property
    def id(self) -> str:
        return f"{self.kind}/{self.name}"

    @property
    def job(self) -> str:
        """The id of the Snakemake job that does it."""
        return f"{self.kind}/{self.name.partition('/')[0]}" if self.traits.index else self.id

    def using(self, *entries: Entry) -> "Step":
        """With a key that also covers these tasks, formats or runtimes."""
        return replace(
            self,
            packages=(*self.packages, *(name for entry in entries for name in entry.packages)),
            code=(*self.code, *(name for entry in entries for name in entry.code)),
            entries=(*self.entries, *map(repr, entries)),
        )

    def folder(self, host: str) -> str:
        return place(self.traits.folder, self.name, host)

    def folder_for(self, inputs: Mapping[str, Provenance], host: str) -> str:
        """A verdict is filed under the host that ran the row, wherever it is worked out."""
        return self.folder(str(inputs["run"].host) if "run" in inputs else host)

    def output(self, host: str) -> str:
        return place(self.traits.output, self.name, host)


class Plan(msgspec.Struct, frozen=True):
    project: Path  # the config's folder
    results: Path
    timeout: float
    steps: tuple[Step, ...]  # each after those that it needs
    host: str  # where it was made. A cluster's nodes may be of another kind
    forced: tuple[str, ...] = ()  # the jobs to compute even where a result is stored
    preloader: Path | None = None  # the socket of `engine.preloader`

    def jobs(self) -> dict[str, list[Step]]:
        """The steps of each Snakemake job, by its id."""
        jobs: dict[str, list[Step]] = {}
        for step in self.steps:
            jobs.setdefault(step.job, []).append(step)
        return jobs

    def dumps(self) -> bytes:
        return msgspec.json.encode(self, enc_hook=str)

    @classmethod
    def read(cls, file: Path) -> "Plan":
        return files.read(file, cls)
