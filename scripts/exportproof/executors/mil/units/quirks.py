"""One way in which a compute unit leaves the plain arithmetic."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

from coremltools.converters.mil.mil import Operation

from exportproof.executors.mil.kernels import Computation
from exportproof.executors.mil.values import Value

Inputs: TypeAlias = Mapping[str, Value]
Cause: TypeAlias = Literal["overflow", "lost precision", "different arithmetic"]


@dataclass(frozen=True)
class Quirk:
    compute: Callable[[Operation, Inputs, Computation], list[Value]]  # gets the op as it would be
    cause: Cause
    text: str  # for a diagnosis

    def around(self, op: Operation, plain: Computation) -> Computation:
        return lambda inputs: self.compute(op, inputs, plain)
