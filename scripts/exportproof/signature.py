"""What an artifact declares about its inputs, in the same terms for every format."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Axis:
    """An axis whose size can vary. Axes that share a name have the same size in one call."""

    name: str  # empty when the file gives it none
    low: int = 1
    high: int | None = None

    def takes(self, size: int) -> bool:
        return self.low <= size and (self.high is None or size <= self.high)

    def __str__(self) -> str:
        return self.name or "?"


@dataclass(frozen=True)
class Input:
    name: str
    dtype: str  # numpy's name for it
    shape: tuple[int | Axis, ...] | None  # None when the file does not even give a rank
    choices: tuple[tuple[int, ...], ...] = ()  # enumerated shapes: when given, the only ones taken
    # Of a Core ML image: RGB, BGR, GRAYSCALE or GRAYSCALE_FLOAT16. Its array is [1, channels,
    # height, width], with the channels in that order.
    image: str | None = None
    dynamic: bool = False  # we exported it with `dynamic: true`
    frozen: tuple[int, ...] = ()  # the axes that were to vary, and that the exporter fixed

    def takes(self, shape: Sequence[int]) -> bool:
        if self.choices:
            return tuple(shape) in self.choices
        if self.shape is None:
            return True
        return len(shape) == len(self.shape) and all(map(takes, self.shape, shape))

    def __str__(self) -> str:
        return f"{self.name} [{'…' if self.shape is None else ', '.join(map(str, self.shape))}]"


Signature = tuple[Input, ...]


def takes(axis: int | Axis, size: int) -> bool:
    return axis.takes(size) if isinstance(axis, Axis) else axis == size


def nearest_size(declared: Input | None, index: int, size: int) -> int:
    """The smallest size on that axis that has room for `size`; failing that, the largest."""
    if declared is None or len(declared.shape or ()) <= index:
        return size
    if declared.choices:
        sizes = sorted(shape[index] for shape in declared.choices)
        return next((other for other in sizes if other >= size), sizes[-1])
    axis = (declared.shape or ())[index]
    return max(axis.low, min(size, axis.high or size)) if isinstance(axis, Axis) else axis
