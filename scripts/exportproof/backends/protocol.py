"""What every backend module provides: `load(port, options) -> Session`.

A backend module imports its runtime at the top, and no other. It may run under another
interpreter, so it and this module need nothing but that runtime and numpy.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from exportproof.arrays import Array, Arrays
from exportproof.records.hazards import Screening
from exportproof.records.runs import Placement


class Session(ABC):
    """One artifact, loaded by one runtime.

    `load` and calls raise `UnavailableError` when this host or executor lacks something.
    Anything else that they raise is the row's `error`.
    """

    compile_seconds: float | None = None  # what compiling took, in this process or an earlier one

    @abstractmethod
    def bind(self, inputs: Arrays) -> Callable[[], Any]:
        """Convert the inputs now, and return the call alone, which is what gets timed.

        The call returns only when the runtime has finished, and can be repeated. The inputs
        already have the names and types that the artifact declares.
        """

    @abstractmethod
    def read(self, result: Any) -> dict[str, Array]:
        """The result of a call, as arrays by output name."""

    @abstractmethod
    def placement(self) -> Placement:
        """Where the graph really ran. Asked after the calls."""

    def reset(self) -> None:  # noqa: B027  (most have no state)
        """Forget what earlier calls have left, before an episode of many.

        It is not asked before a single call, where any state is a fault.
        """

    def state(self) -> Arrays:
        """A copy of what earlier calls have left, by name, for a diagnosis to start from."""
        return {}

    def screen(self, on: bool) -> None:  # noqa: B027
        """Whether the calls that follow count towards `screening`."""

    def screening(self, modules: Sequence[str]) -> Screening | None:
        """Its hazards, if the runtime can tell. `modules` are the source's that have weights."""
        return None

    def runtime_peak_bytes(self) -> int | None:
        """The peak of the runtime's own allocator, where it keeps count."""
        return None

    def run(self, inputs: Arrays) -> dict[str, Array]:
        return self.read(self.bind(inputs)())
