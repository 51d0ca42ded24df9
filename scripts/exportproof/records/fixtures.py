"""What `checkpoint` and `fixture` store: the source, and its answers to known inputs."""

from dataclasses import dataclass, field
from typing import Any, Literal

from exportproof.records.artifacts import Reading

# Cases are the user's. Probes are made from them, and decide the verdict too; so do the inputs
# of workloads. Stress inputs only give warnings.
SampleKind = Literal["case", "probe", "workload", "stress"]
FORCED = "forced_ids"  # an input of a sample that generates: the source's own tokens, in rows


@dataclass(frozen=True)
class Checkpoint:
    """`checkpoint.json`. The checkpoint itself is in `files/` beside it."""

    source: str  # a Hub id, or the bare name of a folder or function
    commit: str | None
    task: str | None  # as inferred from the files
    sha256: str
    size_bytes: int
    code: dict[str, str] = field(default_factory=dict)  # digests of what a function source read


@dataclass(frozen=True)
class OutputRule:
    """How one output is compared."""

    mask: str | None = None  # the input that marks its valid positions
    argmax: bool = False  # also compare the argmax over its last axis
    ignore: bool = False  # leave it out


@dataclass(frozen=True)
class Sample:
    """One input: `inputs/<file>`, and the reference's outputs in `reference/<file>`."""

    name: str
    kind: SampleKind
    file: str
    cut: str | None = None  # what was cut off to fit
    label: str | None = None
    padded: str | None = None  # the mask in which a probe made padding of its own
    noise: dict[str, float] = field(default_factory=dict)  # by output: max |FP32 - FP64|
    notes: dict[str, Any] = field(default_factory=dict)  # the task's own
    # By output: the error that rounding is expected to give. It tells fidelity, and moves no gate.
    rounding: dict[str, float] = field(default_factory=dict)
    # `others/<file>` holds answers that are as right as the first: further draws of the `random`
    # outputs or, if there are none, the outputs with the source's ties broken in other ways.
    has_others: bool = False
    random: tuple[str, ...] = ()

    def is_tokenised_as(self, ids: list[int]) -> bool:
        """By the source's tokenizer, or by its tokenizer.json alone."""
        return ids in (self.notes["token_ids"], self.notes.get("file_token_ids"))


@dataclass(frozen=True)
class Skipped:
    name: str
    kind: SampleKind
    reason: str


@dataclass(frozen=True)
class Workload:
    """An input to time. Rows are compared only where `sha256` is the same."""

    name: str
    sample: str
    sha256: str
    shapes: dict[str, tuple[int, ...]]
    audio_seconds: float | None = None
    case: str | None = None  # the one that it was encoded from
    tokens: tuple[int, int] | None = None  # of a generation: those of its prompt, and the new ones


@dataclass(frozen=True)
class Episode:
    """How a port takes a sample in many calls. Its outputs are then stacked over the steps."""

    driver: str  # a module of `drivers/`
    step: str  # the word for one, such as "window"
    settings: dict[str, Any]
    # The outputs that go into the next step, and into another graph, each as `graph/name`.
    carried: tuple[str, ...] = ()
    fed: tuple[str, ...] = ()
    generates: bool = False  # its steps are tokens, and are judged as such


@dataclass(frozen=True)
class Fixture:
    """`fixture.json`. Artifacts whose inputs have the same names and shapes share one."""

    task: str  # a built-in task's name, or file.py:Name
    reference: Literal["source", "stored", "artifact", "dequantised", "itself", "lone"] | None
    samples: tuple[Sample, ...]
    feeds: dict[str, str]  # the artifact's input names, each to the stored input that it gets
    outputs: dict[str, OutputRule] = field(default_factory=dict)  # the task's defaults
    typical: dict[str, float] = field(default_factory=dict)  # by output: median RMS of the cases
    skipped: tuple[Skipped, ...] = ()
    workloads: tuple[Workload, ...] = ()
    notes: dict[str, Any] = field(default_factory=dict)  # the task's own, such as a vocabulary
    unstable: str | None = None  # in older records, in place of `output_problems`
    warnings: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()  # the task's, for the row's notes
    supplied: tuple[str, ...] = ()  # stored inputs that only the artifact gets
    problems: tuple[str, ...] = ()  # these fail every row
    seeded: bool = False  # its cases are made-up numbers, and no data of the user's
    # By output: a sentence that fails a row, or warns, unless that output is ignored.
    output_problems: dict[str, str] = field(default_factory=dict)
    output_warnings: dict[str, str] = field(default_factory=dict)
    reading: Reading = field(default_factory=Reading)
    episode: Episode | None = None  # None: each sample is one call
    modules: tuple[str, ...] = ()  # the source's that have weights of their own

    def sample(self, name: str) -> Sample:
        return next(sample for sample in self.samples if sample.name == name)
