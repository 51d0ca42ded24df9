"""A stream: inputs cut into windows, each passed through a chain of graphs that may carry state."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from exportproof.arrays import Array, Arrays
from exportproof.drivers.protocol import CallGraph, Driver
from exportproof.errors import ExportproofError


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

    def __call__(self, call: CallGraph, inputs: Arrays) -> Arrays:
        values = dict(inputs)
        for name in self.state:
            first = self.zeros.get(name)
            values[name] = np.zeros(*first) if first else inputs[name.partition("/")[2]]
        stacks: dict[str, list[Array]] = {}
        held: dict[str, Array] = {}
        for index in range(self.windows(inputs)):
            values |= self.window(inputs, index)
            made = {}
            for graph, sources in self.graphs.items():
                if index == 0 or graph not in self.once:
                    arrays = {name: _value(values, value) for name, value in sources.items()}
                    outputs = call(graph, self._buffered(graph, arrays, held))
                    # Copied, as a runtime may write its next result into the same buffers.
                    made[graph] = {name: np.array(array) for name, array in outputs.items()}
                    values |= {f"{graph}/{name}": array for name, array in made[graph].items()}
            for name, array in self._results(made):
                stacks.setdefault(name, []).append(array)
            values |= {name: _value(values, output) for name, output in self.state.items()}
        for name, stack in stacks.items():
            if len({array.shape for array in stack}) > 1:
                raise ExportproofError(f'The output "{name}" changes its shape between windows.')
        return {name: np.stack(stack) for name, stack in stacks.items()}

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
                zeros = np.zeros((*array.shape[:axis], size, *array.shape[axis + 1 :]), array.dtype)
                whole = np.concatenate([held.get(key, zeros), array], axis)
                array = arrays[name] = held[key] = whole.take(range(-size, 0), axis)
            if tuple(self.shapes.get(key, array.shape)) != array.shape:
                raise ExportproofError(
                    f"{key} gets {list(array.shape)} in the chain, but takes "
                    f"{list(self.shapes[key])} on its own. Give it a `buffer`, or mend `axes`."
                )
        return arrays

    def _results(self, made: dict[str, dict[str, Array]]) -> Iterator[tuple[str, Array]]:
        """The outputs that go into no graph. Those of the last keep their plain names."""
        taken = {value for sources in self.graphs.values() for value in sources.values()}
        taken = (taken - set(self.state)) | set(self.state.values())
        *earlier, last = (graph for graph in made if graph not in self.once)
        for graph in earlier:
            named = ((f"{graph}/{name}", array) for name, array in made[graph].items())
            yield from ((name, array) for name, array in named if name not in taken)
        free = {name: array for name, array in made[last].items() if f"{last}/{name}" not in taken}
        yield from (free or made[last]).items()  # a filter's one output can be its state too


def _value(values: Arrays, name: str) -> Array:
    if name not in values:
        graph, _, output = name.partition("/")
        known = (other.partition("/")[2] for other in values if other.startswith(f"{graph}/"))
        raise ExportproofError(
            f'`chain` names the output "{output}", but there are {", ".join(known)}.'
        )
    return values[name]
