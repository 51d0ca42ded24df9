"""The parameters of each kind of step. Those that a lower layer takes whole are in its `specs`.

A key covers the whole spec. In it, a `Path` stands for the contents of its file or folder, and an
object with a `fingerprint` method for what that returns. So no path ever reaches a key.
"""

from msgspec import Struct
from msgspec.structs import replace

from exportproof.exporting.specs import ExportSpec
from exportproof.fixtures.specs import Cases, FixtureSpec
from exportproof.records.fixtures import OutputRule
from exportproof.records.study import Study
from exportproof.records.timings import BenchmarkOptions
from exportproof.records.verdicts import Gates
from exportproof.report.other_hosts import OtherHosts
from exportproof.sources.specs import CheckpointSpec, Code, ModelSpec
from exportproof.workers.specs import BackendSpec


class QualifySpec(Struct, frozen=True, tag="qualify"):
    backend: BackendSpec

    def portable(self) -> BackendSpec:
        """Without what is bound to differ from one host to the next."""
        return replace(self.backend, interpreter=None, preloads=())


class ParitySpec(Struct, frozen=True, tag="parity"):
    gates: Gates
    outputs: dict[str, OutputRule]
    task: Code | None  # a user's own


class DiagnoseSpec(Struct, frozen=True, tag="diagnose"):
    model: ModelSpec
    backend: BackendSpec
    outputs: dict[str, OutputRule]
    output_names: bool  # the one gate that says what is compared with what


class BenchmarkSpec(Struct, frozen=True, tag="benchmark"):
    options: BenchmarkOptions
    rows: dict[str, BackendSpec]  # by artifact/backend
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
