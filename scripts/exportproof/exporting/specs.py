"""What an artifact is made from, as a step is told it."""

from pathlib import Path, PurePosixPath

from msgspec import Struct

from exportproof.fixtures.specs import Inputs, WorkloadSpec
from exportproof.records.artifacts import ExportOptions
from exportproof.records.fixtures import OutputRule
from exportproof.records.hazards import GPU
from exportproof.records.verdicts import Gates
from exportproof.registry import FORMATS
from exportproof.sources.specs import Code, HubRepo, ModelSpec

TOKENIZER_FILES = ("tokenizer.json", "vocab.txt", "spiece.model", "merges.txt")
TOKENIZER_SETTINGS = (
    "tokenizer_config.json",
    "special_tokens_map.json",
    "vocab.json",
    "config.json",
)


class RepairGoal(Struct, frozen=True):
    """What `keep_fp32: auto` must satisfy."""

    gates: Gates
    outputs: dict[str, OutputRule]
    workloads: dict[str, WorkloadSpec] = {}  # as the artifact's fixture has them
    axes: dict[str, int] = {}
    units: tuple[str, ...] = (GPU,)  # for Core ML: those under whose arithmetic it must pass


class Conversion(Struct, frozen=True):
    model: ModelSpec
    inputs: Inputs
    options: ExportOptions
    dynamic: bool
    search: RepairGoal | None = None
    cuts: dict[str, tuple[int, int]] = {}  # of a stream, whose example is its first window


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
    graphs: dict[str, "ExportSpec"] = {}  # of a port that is several ready-made files
    stem: str = "model"  # of a ready-made file, in the artifact's folder
    generates: bool = False  # so its `hub_file` may be a folder of graphs, or one of those

    @property
    def file_name(self) -> str | None:
        """Its name in its folder. A hand-written port or a chain has no one file."""
        if self.python or self.graphs:
            return None
        suffixes = FORMATS[self.format].suffixes
        own = PurePosixPath(self.file or self.hub_file or "").suffix.lower()
        return self.stem + (own if own in suffixes else suffixes[0])
