"""The parameters of each kind of step. A step's key covers its whole spec.

In a key, a `Path` stands for the contents of its file or folder, and an object with a
`fingerprint` method for what that returns. So no path ever reaches a key.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from exportproof.cache import interpreters, searches
from exportproof.cache.digests import Digests, files_under
from exportproof.errors import ExportproofError
from exportproof.records import files
from exportproof.records.artifacts import ExportOptions
from exportproof.records.fixtures import OutputRule
from exportproof.records.provenance import FILE, Provenance
from exportproof.records.runs import BackendOptions
from exportproof.records.study import Study
from exportproof.records.timings import BenchmarkOptions
from exportproof.records.verdicts import Gates
from exportproof.sources.selection import needed_files

CASE_TEXTS = (".csv", ".tsv", ".tab", ".json", ".jsonl", ".ndjson", ".txt", ".text")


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


class Cases(Struct, frozen=True):
    path: Path
    first_only: bool = False  # an export sees only its example

    def fingerprint(self, digests: Digests) -> object:
        from exportproof.cases.reading import read_cases

        # What is read here and not hashed. Other files in the folder, such as a log, may change.
        digests.note([self.path])
        digests.note(path for path in self.path.glob("*") if path.suffix.lower() in CASE_TEXTS)
        digests.note(self.path.glob("*/*.txt"))
        cases = read_cases(self.path)
        if self.first_only:
            return [cases[0].text, cases[0].fields, [digests.file(f) for f in cases[0].files]]
        return [
            [c.name, c.label, c.text, c.fields, c.warnings, [*map(digests.file, c.files)]]
            for c in cases
        ]


class Interpreter(Struct, frozen=True):
    """A Python of the user's, with an environment of its own."""

    path: Path

    def fingerprint(self, digests: Digests) -> object:
        return interpreters.fingerprint(self.path, digests)


class OtherHosts(Struct, frozen=True):
    """The rows that other machines have left in results/."""

    results: Path
    anchors: tuple[tuple[str, str, Path], ...] = ()  # row, name, folder of the user's code

    def fingerprint(self, digests: Digests) -> object:
        # This host's own rows are taken in too, as a cluster's jobs disagree on which they are.
        if len({host.name for host in self.results.glob("[!.]*/runs/[!.]*")}) < 2:
            return None
        found: list[object] = []
        for kind in ("runs", "rows", "diagnoses", "timings"):
            folders = sorted(self.results.glob(f"[!.]*/{kind}"))
            found += [[folder.parent.name, digests.path(folder)] for folder in folders]
        for path in sorted(self.results.glob(f"[!.]*/runs/*/*/*/{FILE}")):
            model, _, _, artifact, backend, _ = path.relative_to(self.results).parts
            with suppress(ExportproofError):
                run = files.read(path, Provenance)
                found.append(self.edited(f"{model}/{artifact}/{backend}", run, digests))
        return found

    def edited(self, row: str, run: Provenance, digests: Digests) -> list[str]:
        """The user's files that a run read, and that have changed since."""
        folders = {name: folder for of, name, folder in self.anchors if of == row}
        edited = []
        for search in run.dependencies():
            anchor, _, file = search.place.partition("/")
            if anchor in folders and file:
                now = searches.again(search, folders[anchor] / file, digests)
                edited += [file] if now != search.found else []
        return list(dict.fromkeys(edited))


class ModelSpec(Struct, frozen=True):
    """How to build a model's task and source from its checkpoint."""

    task: str | Code | None = None  # None: as inferred from the checkpoint
    builder: Code | None = None
    trust_remote_code: bool = False
    options: dict[str, Any] = {}  # the task's own
    option_files: dict[str, Path] = {}


class WorkloadSpec(Struct, frozen=True):
    case: str | None = None  # None: the first
    length: int | None = None
    axes: dict[str, int] = {}


class Tie(Struct, frozen=True):
    """A rule between axes, each as (input, position): one is the sum of others and a constant."""

    axis: tuple[str, int]
    terms: tuple[tuple[str, int], ...]
    constant: int = 0


class ProbeRules(Struct, frozen=True):
    """What every input that we make from the user's cases must respect."""

    pinned: tuple[str, ...] = ()  # inputs that keep their values
    ties: tuple[Tie, ...] = ()


class Inputs(Struct, frozen=True):
    """Where a model's inputs come from, and their size."""

    cases: Cases | None
    samples: Path | None  # the built-in cases' folder, when those are used
    length: int | None = None  # None: the task's default
    rules: ProbeRules = ProbeRules()


class CheckpointSpec(Struct, frozen=True, tag="checkpoint"):
    hub: HubRepo | None = None
    folder: CheckpointFolder | None = None
    builder: Code | None = None
    trust_remote_code: bool = False
    subfolder: str | None = None
    gguf: Path | None = None  # a file that holds a whole checkpoint


class Search(Struct, frozen=True):
    """What `keep_fp32: auto` must satisfy."""

    gates: Gates
    outputs: dict[str, OutputRule]
    workloads: dict[str, WorkloadSpec] = {}  # as the artifact's fixture has them
    axes: dict[str, int] = {}


class Conversion(Struct, frozen=True):
    model: ModelSpec
    inputs: Inputs
    options: ExportOptions
    dynamic: bool
    search: Search | None = None


class ExportSpec(Struct, frozen=True, tag="export"):
    """An artifact is converted here, or a local file, or a file on the Hub, or hand-written."""

    format: str
    precision: str
    conversion: Conversion | None = None
    file: Path | None = None
    hub: HubRepo | None = None
    hub_file: str | None = None
    python: Code | None = None
    tokenizer: tuple[Path, ...] = ()  # the files of its own tokenizer
    hub_tokenizer: bool = False
    is_source: bool = False  # the checkpoint was unpacked from this very file


class FixtureSpec(Struct, frozen=True, tag="fixture"):
    model: ModelSpec
    inputs: Inputs
    workloads: dict[str, WorkloadSpec] = {}
    axes: dict[str, int] = {}  # the sizes of dynamic axes, for seeded inputs
    stored: Path | None = None  # a ready-made reference
    # For a hand-written port, which has no signature: "static" or "dynamic", if it says.
    declared: str | None = None
    probes: bool = True  # False where only the reference itself will run


class Runner(Struct, frozen=True):
    """How to start one row."""

    backend: BackendOptions
    interpreter: Interpreter | None = None
    model: ModelSpec | None = None  # for a backend that builds the source
    python: Code | None = None
    preloads: tuple[Path, ...] = ()  # system libraries that stand in for the runtime's own


class QualifySpec(Struct, frozen=True, tag="qualify"):
    runner: Runner

    def portable(self) -> Runner:
        """Without what is bound to differ from one host to the next."""
        return replace(self.runner, interpreter=None, preloads=())


class ParitySpec(Struct, frozen=True, tag="parity"):
    gates: Gates
    outputs: dict[str, OutputRule]
    task: Code | None  # a user's own


class DiagnoseSpec(Struct, frozen=True, tag="diagnose"):
    model: ModelSpec
    runner: Runner
    outputs: dict[str, OutputRule]


class BenchmarkSpec(Struct, frozen=True, tag="benchmark"):
    options: BenchmarkOptions
    rows: dict[str, Runner]  # by artifact/backend
    model: ModelSpec
    cases: Cases | None = None  # for end-to-end timings; None: the task's own


class SummarySpec(Struct, frozen=True, tag="summary"):
    study: Study
    other_hosts: OtherHosts
    own_tasks: dict[str, Code] = {}  # by model


Spec = (
    CheckpointSpec
    | ExportSpec
    | FixtureSpec
    | QualifySpec
    | ParitySpec
    | DiagnoseSpec
    | BenchmarkSpec
    | SummarySpec
)
