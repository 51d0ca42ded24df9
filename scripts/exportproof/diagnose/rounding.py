"""Hold each module to its own rounding, where the outputs are too noisy to tell.

A module is given the port's inputs, in FP32 and in FP64. The gap between those two results is its
own rounding. A port that is far further from the FP64 result does other arithmetic there.
"""

import math
import re
from collections.abc import Callable, Sequence

from exportproof.arrays import Array
from exportproof.diagnose.figures import relative_error
from exportproof.diagnose.locating import Origin, spliced
from exportproof.diagnose.matching import Match
from exportproof.diagnose.replay import Replay, TracePoint
from exportproof.diagnose.symptom import Symptom
from exportproof.diagnose.trace import Node, Trace
from exportproof.sources.modes import in_fp64

ROUNDINGS = 12  # times a module's own
HALF_STEP = 2**-24  # of FP32
LEAST = 8 * HALF_STEP  # a kernel for exp or erf may be this far off
# torch does these in pairs or in FP64. Done plainly, their rounding grows with the length's root.
SUMS = re.compile("sum|mean|reduce|norm|pool|softmax|dft|stft|scatter|loop|scan", re.IGNORECASE)
REACHES = 4  # times what the module's own rounding does to the output
REFUTED = 4  # times the error that the output really has
MOST_SUSPECTS = 8


class Roundings:
    def __init__(self, replay: Replay, matches: Sequence[Match], trace: Trace, symptom: Symptom):
        self.replay, self.matches, self.trace, self.symptom = replay, matches, trace, symptom
        self.values = trace.values
        self.positions = {match.point: position for position, match in enumerate(matches)}
        self.is_complete = True  # False once a suspect was left untried

    def first_departure(self) -> Origin | None:
        """The first module that is off by more than its rounding, so that the output shows it."""
        self._follow(self._keep)
        with in_fp64(self.replay.modules[""]):
            suspects = self._suspects()
            self.is_complete = len(suspects) <= MOST_SUSPECTS
            for position in suspects[:MOST_SUSPECTS]:
                if share := self._share(position):
                    return Origin(position, min(share, 1.0))
        return None

    def _keep(self, position: int, tensor: Array) -> None:
        self.values[_own(position)] = tensor

    def _suspects(self) -> list[int]:
        found: list[int] = []
        earlier: set[Node] = set()

        def measure(position: int, exact: Array) -> None:
            name = self.matches[position].value
            nodes = self.trace.ancestors([name], earlier)
            earlier.update(nodes)
            summed = max((self._summed(node) for node in nodes if SUMS.search(node.op)), default=1)
            rounding = relative_error(exact, self.values[_own(position)])
            limit = max(ROUNDINGS * rounding, LEAST, HALF_STEP * math.sqrt(summed))
            if relative_error(exact, self.values[name]) > limit:
                found.append(position)

        self._follow(measure)
        return found

    def _summed(self, node: Node) -> int:
        """At most how many values go into one of its sums, as far as shapes tell."""
        given = [self.values[name] for name in node.inputs if name in self.values]
        made = [self.values[name].size for name in node.outputs if name in self.values]
        shrunk = [values.size // max([1, *made]) for values in given]
        return max([1, *shrunk, *(size for values in given for size in values.shape)])

    def _share(self, position: int) -> float | None:
        """Its share of the output's error. None for a difference in padding, or one soon undone."""
        exact, rounded, ported = (
            self._output(position, name)
            for name in (None, _own(position), self.matches[position].value)
        )
        effect = relative_error(exact, ported)
        whole = max(self.symptom.error, HALF_STEP)
        reaches = effect > REACHES * max(relative_error(exact, rounded), HALF_STEP / REACHES)
        return effect / whole if reaches and effect <= REFUTED * whole else None

    def _follow(self, see: Callable[[int, Array], None]) -> None:
        """Shows what the source makes of the port's values, at one match after another."""

        def visit(point: TracePoint, tensor: Array) -> Array | None:
            if (position := self.positions.get(point)) is None:
                return None
            see(position, tensor)
            return self.values[self.matches[position].value]

        self.replay.run(visit)

    def _output(self, position: int, name: str | None) -> Array:
        """The output from the port's values before `position`, and the named value there."""
        names = {match.point: match.value for match in self.matches[:position]}
        names |= {self.matches[position].point: name} if name else {}
        return spliced(self.replay, self.values, names, self.symptom)


def _own(position: int) -> str:
    return f"the source's value {position}"
