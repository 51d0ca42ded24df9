"""What a task provides. Only `encode` has no default."""

from collections.abc import Callable, Mapping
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
from exportproof.tasks.seeded import Sizes, seeded_inputs

if TYPE_CHECKING:
    from torch import Tensor, nn


@dataclass(frozen=True)
class Encoded:
    """A case as the model takes it."""

    inputs: Arrays  # by forward()'s argument names, with a batch axis where the model has one
    cut: str | None = None  # what was cut off to fit, such as "cut from 300 to 128 tokens"
    notes: dict[str, Any] = field(default_factory=dict)  # JSON that `compare` gets back
    remark: str | None = None  # a sentence for the notes of every row that gets this case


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
        """By input and position. None: find out by trying other sizes on the source."""
        return None

    def notes(self) -> dict[str, Any]:
        return {}

    # The hooks below serve the built-in tasks. They are not public.

    driver: Driver = single_call  # how a port takes one sample
    encodes_one_row: ClassVar[bool] = True  # so a case is repeated to fill a static batch

    def example(self, case: Case, length: int | None) -> Arrays:
        """What the exporters trace with. It gives a static artifact its shapes."""
        return self.encode(case, length).inputs

    def calls(
        self, case: Case, length: int | None, declared: Mapping[str, Input]
    ) -> list[Encoded] | None:
        """A case in shapes that the artifact declares, where more can vary than a length."""
        return None

    def variations(self, case: Case) -> list[Case] | None:
        """Probes, where inputs point into one another. None: vary the tensors themselves."""
        return None

    def unfair(self, inputs: Arrays) -> str | None:
        """Why sound ports may differ on a probe, which is then left out."""
        return None

    def workloads(self) -> Mapping[str, Case]:
        """What to time when the config does not say. Empty: the first case."""
        return {}

    def reference(self, module: "nn.Module", inputs: Mapping[str, "Tensor"]) -> object:
        """The unpatched source's result."""
        return module(**inputs)

    def graphs(self, module: "nn.Module") -> Mapping[str, "nn.Module"]:
        """What the exporters trace, by the names that `driver` calls. It is never the reference."""
        return {MAIN: module}

    def has_cases(self) -> bool:
        """If not, and the config names none, each artifact gets inputs from `seeded`."""
        return bool(self.cases())

    def seeded(self, sizes: Sizes, seed: int) -> Encoded:
        """Made-up inputs, in the shapes that an artifact declares."""
        if sizes.signature is None:
            raise ExportproofError(
                "Neither the source nor the port declares its inputs. Give the model `cases`."
            )
        return Encoded(seeded_inputs(sizes.signature, sizes.axes, seed))

    def arranged(self, inputs: Arrays, signature: Signature) -> Arrays:
        """The same values in an artifact's own layout, which `reference` must take as well."""
        return inputs

    def length_for(self, size: int, likely: int | None) -> int:
        """A length at which the first input has `size` on its second axis: `likely`, if it does."""
        return size

    def supply(self, name: str, inputs: Arrays) -> Array | None:
        """An input that a ready-made port wants, and that the source works out for itself."""
        return None

    def end_to_end(self, case: Case) -> Callable[[Callable[[Arrays], Arrays]], object] | None:
        """What an application does with a case, to be timed whole: encode, `run`, answer.

        `run` is called once, with the inputs of `encode(case, None)`. It pads them to a static
        artifact's shapes, so its outputs can be larger than the source's.
        """
        return None

    def stress(self, case: Case, length: int | None) -> Mapping[str, Encoded] | None:
        """Extreme inputs by name. None: scale the real-valued tensors."""
        return None
