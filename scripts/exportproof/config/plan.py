"""The plan: every step of a run, with its parameters and what it needs."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from exportproof.config.specs import Spec
from exportproof.records.provenance import Provenance


class Need(msgspec.Struct, frozen=True):
    """An earlier step, and what of it a key covers.

    That is its files; or one of the facets that it publishes; or its `origin`, which adds the
    code and versions that made them.
    """

    step: str
    facet: str | None = None


class Step(msgspec.Struct, frozen=True):
    name: str  # model, model/artifact or model/artifact/backend
    spec: Spec
    folder: str  # under results/; {host} is filled in where it runs
    code: tuple[str, ...]  # modules and packages of ours
    inputs: dict[str, Need] = {}
    packages: tuple[str, ...] = ()
    anchors: dict[str, Path] = {}  # the folders that watched files are named from
    preload: tuple[str, ...] = ()  # slow imports that it will make, which steps can share
    per_host: bool = False
    system: str | None = None  # the OS that it needs

    @property
    def kind(self) -> str:
        return str(self.spec.__struct_config__.tag)

    @property
    def id(self) -> str:
        return f"{self.kind}/{self.name}"

    def folder_for(self, inputs: Mapping[str, Provenance], host: str) -> str:
        """A verdict is filed under the host that ran the row, wherever it is worked out."""
        return self.folder.format(host=inputs["run"].host if "run" in inputs else host)


class Plan(msgspec.Struct, frozen=True):
    project: Path  # the config's folder
    results: Path
    timeout: float
    steps: tuple[Step, ...]  # each after those that it needs
    forced: tuple[str, ...] = ()  # the kinds of step to compute even where a result is stored
    preloader: Path | None = None  # the socket of `steps.preloader`

    def job(self, kind: str, name: str) -> list[Step]:
        """The steps of one Snakemake job: the one of this name, or all of a model's."""
        return [s for s in self.steps if s.kind == kind and f"{s.name}/".startswith(f"{name}/")]

    def dumps(self) -> bytes:
        return msgspec.json.encode(self, enc_hook=str)

    @classmethod
    def loads(cls, data: bytes) -> "Plan":
        return msgspec.json.decode(data, type=cls, dec_hook=lambda kind, value: kind(value))
