"""What a task provides. Only `encode` has no default."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from exportproof.arrays import Array, Arrays
from exportproof.cases.case import Case
from exportproof.drivers.protocol import Driver, single_call
from exportproof.errors import ExportproofError
from exportproof.judge.answers import AnswerCheck
from exportproof.parts import MAIN
from exportproof.records.fixtures import OutputRule
from exportproof.signature import Axis, Input, Signature
from exportproof.sources import arguments
from exportproof.tasks.seeded import Sizes, seeded_inputs

if TYPE_CHECKING:
    from torch import Tensor, nn

    from exportproof.formats.protocol import Exportable


@dataclass(frozen=True)
class Encoded:
    """A case as the model takes it."""

    inputs: Arrays  # by forward()'s argument names, with a batch axis where the model has one
    cut: str | None = None  # what was cut off to fit, such as "cut from 300 to 128 tokens"
    notes: dict[str, Any] = field(default_factory=dict)  # JSON that `compare` gets back
    remark: str | None = None  # a sentence for the notes of every row that gets this case
    is_whole_batch: bool = False  # not public: if not, its one row is repeated to fill a batch


Run = Callable[[Arrays], Arrays]


@dataclass(frozen=True)
class Extras:
    """What a task adds to a case, to be probed with and timed.

    Most callers want one field, so whatever takes work to make comes from a generator.
    """

    # Probes, where inputs point into one another. With None, the tensors themselves are varied.
    variations: Iterable[Case] | None = None
    # Extreme inputs by name. With None, the real-valued tensors are scaled.
    stress: Iterable[tuple[str, Encoded]] | None = None
    # Why sound ports may differ on a probe's inputs, which are then left out.
    unfair: Callable[[Arrays], str | None] | None = None
    # What to time when the config does not say, in place of the first case.
    workloads: Mapping[str, Case] = field(default_factory=dict)
    # What an application does with the case, to be timed whole: encode, run, answer. It calls its
    # argument once, on the inputs of `encode(case, None)`, and may get padded outputs back.
    end_to_end: Callable[[Run], object] | None = None


class Task(AnswerCheck):
    """Turns cases into a model's inputs, and its outputs into answers.

    Import ML libraries inside methods, as verdicts are worked out without them. For that, a task is
    made without a checkpoint, and only `compare` and `summarise` are called. What they need from
    the checkpoint, such as label names, goes through `notes`.
    """

    outputs: ClassVar[Mapping[str, OutputRule]] = {}  # those to export and compare; empty for all
    default_length: int | None = None  # of static artifacts; None if cases have none

    def __init__(
        self,
        checkpoint: Path | None = None,
        options: Mapping[str, Any] | None = None,
        trust_remote_code: bool = False,
    ):
        self.checkpoint = checkpoint
        self.options = options or {}
        self.trust_remote_code = trust_remote_code
        self.warnings: list[str] = []  # about the source; every row of the model shows them

    def load(self) -> "nn.Module":
        """The source model, from the checkpoint's folder. It is not asked of a function source."""
        from exportproof.sources.pretrained import load_model

        return load_model(self)

    def cases(self) -> list[Case]:
        """The built-in cases, for a config that names none."""
        return []

    def encode(self, case: Case, length: int | None) -> Encoded:
        """Tensors of exactly that length, cut or padded; of the case's own length for None."""
        raise ExportproofError(f"The task {type(self).__name__} needs an `encode` method.")

    def dynamic_axes(self, inputs: Arrays) -> Mapping[str, Mapping[int, Axis]] | None:
        """The axes that vary, by input and position. With None, sizes are tried on the source."""
        return None

    def notes(self) -> dict[str, Any]:
        """JSON that `compare` gets back with every case."""
        return {}

    # The hooks below serve the built-in tasks. They are not public.

    driver: Driver = single_call  # how a port takes one sample
    first_input: Callable[[], str | None] | None = None  # asks the source, where there is one

    def unpacked(self, case: Case) -> list[Case]:
        """The cases in one of the user's rows, which may list several. The first keeps its name."""
        return [case]

    def example(self, case: Case, length: int | None) -> Arrays:
        """What the exporters trace with. It gives a static artifact its shapes."""
        return self.encode(case, length).inputs

    def calls(self, case: Case, length: int | None, sizes: Sizes) -> list[Encoded]:
        """A case in the sizes that an artifact takes, over as many calls as that needs."""
        encoded = self.encode(case, length)
        if length is None and self.default_length and (size := sizes.nearest(encoded.inputs)):
            encoded = self.encode(case, size)
        return [encoded]

    def feed(self, declared: Input, inputs: Arrays) -> Array | None:
        """One of an artifact's inputs, in its own layout, which `reference` must take as well.

        For one that `inputs` lack, it is what the source works out for itself, if it does.
        """
        return inputs.get(declared.name)

    def extras(self, case: Case, length: int | None, sizes: Sizes) -> Extras:
        """What to probe with and to time, beside a case that `calls` gets with these arguments."""
        return Extras()

    def reference(self, module: "nn.Module", inputs: Mapping[str, "Tensor"]) -> object:
        """The unpatched source's result."""
        return arguments.call(module, inputs)

    def graphs(self, module: "nn.Module") -> Mapping[str, "nn.Module"]:
        """What the exporters trace, by the names that `driver` calls. It is never the reference."""
        from exportproof.sources.rewiring import Rewired

        is_plain = type(self).reference is Task.reference
        return {MAIN: module if is_plain else Rewired(module, self.reference)}

    def seeded(self, sizes: Sizes, seed: int) -> Encoded:
        """Made-up inputs, in the shapes that an artifact declares."""
        if sizes.signature is None:
            raise ExportproofError(
                "Neither the source nor the port declares its inputs. Give the model `cases`."
            )
        return Encoded(seeded_inputs(sizes.signature, sizes.axes, seed))


@dataclass(frozen=True)
class Decoding:
    """How a source generates, and how large it is."""

    new_tokens: int  # at most, for one case
    context: int  # the most tokens that its decoder takes
    longest_input: int | None  # the most that its encoder takes, where that reads text
    window: int | None  # of sliding attention
    weights: int
    vocabulary: int
    heads: int  # of its cache
    head_size: int
    padding: int  # the token
    ends: tuple[int, ...]
    banned: tuple[int, ...]  # tokens that it never chooses
    banned_first: tuple[int, ...]
    remark: str | None  # on the checkpoint's settings that greedy decoding leaves out


class Generator(Task, ABC):
    """A task whose answer comes a token at a time. It is not public.

    Its `reference` is one pass over a prompt and the tokens after it, with no cache.
    """

    @abstractmethod
    def decoding(self, module: "nn.Module") -> Decoding: ...

    @abstractmethod
    def prompted(self, module: "nn.Module", inputs: Arrays) -> dict[str, Array]:
        """The inputs, with the tokens that the decoder starts from where there is an encoder."""

    @abstractmethod
    def generated(self, module: "nn.Module", inputs: Arrays, least: int, most: int) -> Array:
        """The new tokens of the source's own greedy `generate()`."""

    @abstractmethod
    def stepper(self, module: "nn.Module") -> "Callable[[Mapping[str, Tensor]], dict[str, Tensor]]":
        """The source with a new cache of its own: from new tokens to the next one's logits."""

    @abstractmethod
    def cached_call(
        self, module: "nn.Module", inputs: Arrays, past: int, last: int, encodes: bool
    ) -> Callable[[], dict[str, Array]]:
        """One call that can be repeated: of a text's tokens after the `past` that are cached.

        It gives the logits of the `last` so many, and runs an encoder only if it `encodes`.
        """

    @abstractmethod
    def exportables(
        self, module: "nn.Module", example: Arrays, cache: str, context: int | None
    ) -> "dict[str, Exportable]":
        """What the exporters trace, for a format that holds the cache in that way."""


def arranged(task: Task, inputs: Arrays, signature: Signature) -> dict[str, Array]:
    """The same values in the layouts that an artifact declares."""
    fed = {spec.name: task.feed(spec, inputs) for spec in signature if spec.name in inputs}
    return {**inputs, **{name: array for name, array in fed.items() if array is not None}}
