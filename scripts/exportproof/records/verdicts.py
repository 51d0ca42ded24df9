"""What `parity` and `diagnose` store: whether a row is right, and if not, where it goes wrong."""

from dataclasses import dataclass, field
from typing import Literal

from exportproof.records.fixtures import SampleKind, Skipped
from exportproof.records.runs import Execution

Verdict = Literal["pass", "fail", "error", "unavailable", "unchecked"]
Fidelity = Literal["exact", "approximate"]
NOT_CHECKED = "so that was not checked"  # a note that ends so is shown with the verdict


@dataclass(frozen=True)
class Gates:
    """The limits of one row, fixed before its port is seen. None means not checked."""

    precision: str  # fp32, fp16 or quantised: whose defaults these are
    atol: float | None
    rtol: float | None
    min_snr_db: float
    min_agreement: float
    max_probability_error: float | None = None
    min_cosine: float | None = None
    written: tuple[str, ...] = ()  # the limits that the user set: nothing ever raises these
    min_quantisation_snr_db: float | None = None  # None: the default for quantised ports
    max_quantisation_error: float | None = None
    exact: bool = False  # an approximate row fails
    # For a model that generates, in nats, over the tokens that are forced through the port.
    max_mean_kl: float | None = None
    max_p99_kl: float | None = None
    near_tie: float | None = None  # how close two logits tie, as a share of all logits' spread
    # Budgets over all cases, in place of equal answers and of the argmax gate on each case.
    max_accuracy_drop: float | None = None
    max_changed_answers: float | None = None
    output_names: bool = True  # False: outputs that have none of the right names go by their order

    @property
    def has_budget(self) -> bool:
        return self.max_accuracy_drop is not None or self.max_changed_answers is not None


@dataclass(frozen=True)
class Breach:
    """The figure by which an output misses a gate."""

    measure: str  # "error", "SNR (dB)", "agreement", …
    value: float | None  # None where it is not finite
    limit: float


@dataclass(frozen=True)
class OutputResult:
    """One output of one call, over its valid positions. SNR and cosine are the worst row's."""

    name: str
    max_abs_error: float | None = None
    mean_abs_error: float | None = None
    snr_db: float | None = None  # None where the port is exact
    cosine: float | None = None
    tolerance_needed: float | None = None  # the smallest atol = rtol that would pass
    noise: float | None = None  # the reference's own: max |FP32 - FP64|
    atol: float | None = None  # as applied, with the floor
    agreement: float | None = None
    flips: int = 0  # every argmax that differs, near ties included
    near_ties: int = 0  # the flips that were excused
    breach: Breach | None = None
    unmasked: int = 0  # mask constants of the reference that the port has lost
    compared: int = 0  # how many values
    relative_error: float | None = None  # the largest error over the largest value
    roundings: float | None = None  # the largest error, in multiples of what rounding gives
    random: bool = False  # it was held to the source's spread, and has none of the figures above
    first_wrong_step: int | None = None  # of an episode, such as a stream's window, from 1
    kl: tuple[float, ...] = ()  # at each forced token, in nats; of a batch, the worst row's
    surprise: float = 0.0  # the sum of those tokens' negative log-probabilities, less the source's
    argmaxes: int = 0  # how many `agreement` is over
    whole_numbers: bool = False  # so each value was held to equality


@dataclass(frozen=True)
class Score:
    """One answer against its label. Over a set, the metric is all earned over all possible.

    For accuracy that is 1 or 0 of 1; for word error rate, the errors of the label's words; for F1,
    twice the true positives of those predicted plus those that are true.
    """

    earned: float
    possible: float


@dataclass(frozen=True)
class Answer:
    """What a task makes of one case: the two answers as people would read them.

    A changed answer is one of the `problems`, and is listed again in `changes`. A budget over all
    cases can excuse those, and no other problem.
    """

    reference: str
    port: str
    problems: tuple[str, ...] = ()  # each fails the row, and reads on from "case NAME "
    metrics: dict[str, float] = field(default_factory=dict)
    label: str | None = None
    note: str | None = None  # a difference that is no problem, for the row's notes
    scores: tuple[Score, Score] | None = None  # the source's, then the port's; None with no label
    # Whether the port's answer is another, near ties aside. None: the task has no such answers.
    is_changed: bool | None = None
    changes: tuple[str, ...] = ()  # those of the `problems` that say no more than that


@dataclass(frozen=True)
class Quality:
    """The task's own metric over the cases that have a label, for the source and for the port."""

    metric: str
    reference: float
    port: float
    change: float  # the port's less the reference's
    ci95: tuple[float, float]  # of the change, paired by case
    gained: int  # the cases on which the port does better
    lost: int
    cases: int
    lower_is_better: bool = False

    @property
    def title(self) -> str:
        """The metric in a sentence. A name as short as `wer` or `f1` is initials."""
        words = self.metric.replace("_", " ").split()
        return " ".join(word.upper() if len(word) <= 3 else word for word in words)

    def as_drop(self, change: float) -> float:
        """A change in this metric, with the sign that makes it positive where it is worse."""
        return change if self.lower_is_better else 0.0 - change


@dataclass(frozen=True)
class SampleResult:
    name: str
    kind: SampleKind
    outputs: tuple[OutputResult, ...] = ()
    answer: Answer | None = None
    problems: tuple[str, ...] = ()
    cut: str | None = None
    warnings: tuple[str, ...] = ()  # whole sentences, on what was left out
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Decider:
    """The first case or probe that fails a row, and its figure where it has one."""

    kind: SampleKind
    sample: str
    output: str | None = None
    max_abs_error: float | None = None
    breach: Breach | None = None
    step: int | None = None  # of an episode: the first that is wrong, from 1
    is_overall: bool = False  # the breach is of all the cases together, and this one adds to it


@dataclass(frozen=True)
class Parity:
    """`parity.json`: one row's verdict. Its figures are the worst over the user's cases."""

    verdict: Verdict
    gates: Gates
    execution: Execution | None = None
    reasons: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    max_abs_error: float | None = None
    mean_abs_error: float | None = None
    snr_db: float | None = None
    cosine: float | None = None
    tolerance_needed: float | None = None
    metrics: dict[str, float] = field(default_factory=dict)  # the task's, and argmax counts
    samples: tuple[SampleResult, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    notes: tuple[str, ...] = ()
    max_probe_error: float | None = None
    decided_by: Decider | None = None
    fidelity: Fidelity | None = None  # as far as the outputs tell
    in_doubt: bool = False  # a look inside the graph may tell more
    quality: Quality | None = None


@dataclass(frozen=True)
class LayerError:
    """One point of the error-by-layer series, in the order of execution."""

    name: str  # a source module's dotted path, or a node of a foreign graph
    error: float | None  # relative to the signal there; None when not finite
    own_error: float | None = None  # the part that the layer does not inherit
    peak: float | None = None  # the largest magnitude of the source's values in it


@dataclass(frozen=True)
class Diagnosis:
    """`diagnosis.json`: where a row starts to differ from its source."""

    explanation: str  # a sentence or two, with the figures
    culprit: str | None = None  # the source module's dotted path
    node: str | None = None  # the op or node in the artifact
    cause: Literal["overflow", "underflow", "lost precision", "different arithmetic"] | None = None
    sample: str | None = None
    layers: tuple[LayerError, ...] = ()
    fidelity: Fidelity | None = None  # by each module's own error
