"""What `export` is asked for, and what it says of the file."""

from dataclasses import dataclass, field
from typing import Literal

from exportproof.signature import Signature


@dataclass(frozen=True)
class Selector:
    """Picks a graph's ops. Every key that is given must hold."""

    module: str | None = None  # a glob over dotted paths; it takes in the modules inside a match
    op: tuple[str, ...] = ()
    except_op: tuple[str, ...] = ()


@dataclass(frozen=True)
class ExportOptions:
    precision: str = "fp32"
    keep_fp32: tuple[Selector, ...] = ()


@dataclass(frozen=True)
class Finding:
    """Something seen in the file itself, before any run."""

    severity: Literal["error", "fail", "warning"]
    message: str
    is_noise: bool = False  # it only warns where the source draws noise too


@dataclass(frozen=True)
class Classifier:
    """Core ML's classifier outputs. A backend gives the scores as one array, in this order."""

    top: str  # the output that holds the top label
    scores: str  # the one that holds a score for each label
    labels: tuple[int | str, ...]


@dataclass(frozen=True)
class Reading:
    """How a port's outputs are brought into the source's form, to be compared with it."""

    channels_last: bool = False  # it takes an input so, and may give outputs so
    scores: str | None = None  # the output that holds a classifier's scores
    order: tuple[int, ...] = ()  # for each of the source's classes, the position of its score
    shared: tuple[tuple[int, ...], ...] = ()  # groups of classes that have one label
    logits: tuple[str, ...] = ()  # the source's outputs that are no probabilities yet
    squash: Literal["softmax", "sigmoid"] = "softmax"  # what would make them that
    doubts: tuple[str, ...] = ()  # what was assumed without proof; said if the row does not pass


@dataclass(frozen=True)
class Inspection:
    inputs: Signature
    outputs: tuple[str, ...]
    findings: tuple[Finding, ...] = ()
    ops: dict[str, int] = field(default_factory=dict)  # static counts by op type
    notes: tuple[str, ...] = ()  # how the file says it was made, where that is not the usual way
    precision: str | None = None  # the config's word for what it holds, where that is below FP32
    classifier: Classifier | None = None
    left_padding: bool = True  # False where its attention takes only rows that are padded right
    states: Signature = ()  # what the runtime keeps for it from one call to the next

    def may_draw(self, *others: str) -> bool:
        """Whether two calls that differ can be put down to noise, or to these ops: not to state."""
        ops, words = " ".join(self.ops).lower(), ("random", "bernoulli", "multinomial", *others)
        return not self.states and any(word in ops for word in words)


@dataclass(frozen=True)
class Repair:
    """The outcome of `keep_fp32: auto`, as measured in the emulator or, for ONNX, onnxruntime."""

    found: bool  # False: no recipe within the budget passed, and `recipe` is the best one tried
    recipe: tuple[Selector, ...]
    pin: str  # the recipe as one line of YAML, for the config
    fp16_share: float  # of multiply-adds
    size_ratio: float  # against plain FP16
    trials: int
    held_out_passed: int  # of the inputs that the search did not use
    held_out_total: int
    notes: tuple[str, ...] = ()
    quantised_share: float | None = None  # for ONNX: of the weights that could be quantised


@dataclass(frozen=True)
class Artifact:
    """`artifact.json`, beside the file that it describes."""

    format: str
    precision: str
    file: str | None  # None for a hand-written port and for the source model
    foreign: bool = False  # made elsewhere
    sha256: str | None = None
    size_bytes: int | None = None
    inspection: Inspection | None = None  # None where there is no graph to inspect
    repair: Repair | None = None
    graph: str | None = None  # of a file of weights: the ONNX graph that we made with them
    # What a backend is held to. The last two are torch on the file's own weights: those of a
    # quantised file, and of one that the source itself was unpacked from.
    baseline: Literal["source", "dequantised", "itself"] = "source"
    notes: tuple[str, ...] = ()
    # Of one that is several files, and so has no `file`: each, with its `file` inside this folder.
    graphs: dict[str, "Artifact"] = field(default_factory=dict)
