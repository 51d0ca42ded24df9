"""`manifest.json`: what every row of the summary rests on. docs/evidence.md describes it."""

from dataclasses import dataclass

FILE = "manifest.json"
# An empty file that marks evidence from which the weights were left out on purpose.
NO_WEIGHTS = "no-weights"


@dataclass(frozen=True)
class RowPlace:
    """Where one row's evidence lies under results/."""

    model: str
    artifact: str
    backend: str
    host: str
    record: str  # the parity.json that holds its verdict
    # By role: checkpoint, artifact, fixture, run, parity, diagnosis and timings, where it has them.
    folders: dict[str, str]

    @property
    def name(self) -> str:
        return f"{self.model} / {self.artifact} / {self.backend}"


@dataclass(frozen=True)
class ManifestRow(RowPlace):
    artifact_sha256: str | None
    fixture_sha256: str
    checkpoint_sha256: str | None
    config_sha256: str  # over the settings of its steps, with the contents of the files they name
    packages: dict[str, dict[str, str | None]]  # by role


@dataclass(frozen=True)
class Manifest:
    format: int
    exportproof: str  # the version that wrote the tables
    code: str  # a digest of its code that judges and reports
    rows: tuple[ManifestRow, ...]
    steps: dict[str, str]  # by folder: the SHA-256 of its step.json, which lists its files
    files: dict[str, str]  # the report's own files
    notes: tuple[str, ...] = ()  # what was left out, and why
    seal: str = ""  # a digest of all the rest
