"""A stream: inputs cut into windows, each passed through a chain of graphs that may carry state."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from exportproof.arrays import Array, Arrays
from exportproof.drivers.protocol import CallGraph, Driver
from exportproof.errors import ExportproofError
from exportproof.records.fixtures import Episode


@dataclass(frozen=True)
class Stream(Driver):
    """A value is named as the sample names it, or as `graph/name` for an output or a state."""

    step = "window"

    cuts: Mapping[str, Sequence[int]]  # by input: its axis, a window's size there, and the hop
    graphs: dict[str, dict[str, str]]  # in the order of their calls: the value for each input
    state: dict[str, str] = field(default_factory=dict)  # the output that it is in the next window
    zeros: Mapping[str, Sequence] = field(default_factory=dict)  # a first state's shape and type
    # By `graph/input`: an axis and a size. It gets that much of the end of all that has come to it.
    buffers: Mapping[str, Sequence[int]] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)  # that it must then have

    def __call__(
        self, call: CallGraph, inputs: Arrays, reset: Callable[[], None] = lambda: None
    ) -> Arrays:
        values = dict(inputs)
        for name in self.state:
            first = self.zeros.get(name)
            values[name] = np.zeros(*first) if first else inputs[name.partition("/")[2]]
        stacks: dict[str, list[Array]] = {}
        held: dict[str, Array] = {}
        for index in range(self.windows(inputs)):
            values |= self.window(inputs, index)
            for graph, sources in self.graphs.items():
                if index == 0 or graph not in self.once:
                    arrays = {name: _value(values, value) for name, value in sources.items()}
                    for name, array in call(graph, self._buffered(graph, arrays, held)).items():
                        # Copied, as a runtime may write its next result into the same buffers.
                        values[key := f"{graph}/{name}"] = np.array(array)
                        if graph not in self.once:
                            stacks.setdefault(key, []).append(values[key])
            values |= {name: _value(values, output) for name, output in self.state.items()}
        # An output has its plain name, unless it is for the stream's own use or a later one has it.
        inner = (*self.state.values(), *self._fed())
        last = {key.partition("/")[2]: key for key in stacks if key not in inner}
        names = {key: name for name, key in last.items()}
        return {names.get(key, key): self._stacked(key, stack) for key, stack in stacks.items()}

    def record(self) -> Episode:
        carried, fed = tuple(self.state.values()), tuple(self._fed())
        return Episode("stream", self.step, dataclasses.asdict(self), carried, fed)

    def windows(self, inputs: Arrays) -> int:
        """How many whole ones the inputs hold."""
        return min(
            (inputs[n].shape[a] - size) // hop + 1 for n, (a, size, hop) in self.cuts.items()
        )

    def window(self, inputs: Arrays, index: int, count: int = 1) -> dict[str, Array]:
        """What `count` windows, from that one on, cover of each input that is cut."""
        return {
            name: inputs[name].take(range(index * hop, (index + count - 1) * hop + size), axis)
            for name, (axis, size, hop) in self.cuts.items()
        }

    def _buffered(self, graph: str, arrays: dict[str, Array], held: dict[str, Array]) -> Arrays:
        for name, array in arrays.items():
            if (key := f"{graph}/{name}") in self.buffers:
                axis, size = self.buffers[key]
                if axis >= array.ndim or array.shape[axis] > size:
                    raise ExportproofError(
                        f"`chain.buffer` keeps {size} on axis {axis} of {key}, which has no room "
                        f"for the {list(array.shape)} that come to it in one window."
                    )
                zeros = np.zeros((*array.shape[:axis], size, *array.shape[axis + 1 :]), array.dtype)
                whole = np.concatenate([held.get(key, zeros), array], axis)
                array = arrays[name] = held[key] = whole.take(range(-size, 0), axis)
            if tuple(self.shapes.get(key, array.shape)) != array.shape:
                raise ExportproofError(
                    f"{key} gets {list(array.shape)} in the chain, but takes "
                    f"{list(self.shapes[key])} on its own. Give it a `buffer`, or mend `axes`."
                )
        return arrays

    def _fed(self) -> list[str]:
        """The outputs that go into another graph in the same window."""
        taken = (value for sources in self.graphs.values() for value in sources.values())
        return [v for v in taken if v.partition("/")[0] in self.graphs and v not in self.state]

    def _stacked(self, key: str, arrays: list[Array]) -> Array:
        """An output's windows. Of a state that grows, as a cache does, only the last is kept."""
        if len({array.shape for array in arrays}) == 1:
            return np.stack(arrays)
        if key in (*self.state.values(), *self._fed()):
            return arrays[-1][None]
        raise ExportproofError(f'The output "{key}" changes its shape between windows.')


def _value(values: Arrays, name: str) -> Array:
    if name not in values:
        graph, _, output = name.partition("/")
        known = (other.partition("/")[2] for other in values if other.startswith(f"{graph}/"))
        raise ExportproofError(
            f'`chain` names the output "{output}", but there are {", ".join(known)}.'
        )
    return values[name]
