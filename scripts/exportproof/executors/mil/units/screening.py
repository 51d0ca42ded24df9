"""Look through a program, and through the values of its calls, for hazards and blockers."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from coremltools.converters.mil.mil import Operation

from exportproof.executors.mil.units.blockers import blocker, is_fp16, may_run_there
from exportproof.executors.mil.units.hazards import RULES, Rule
from exportproof.executors.mil.values import Value
from exportproof.executors.mil.work import multiply_adds
from exportproof.records.hazards import NEURAL_ENGINE, Blocker, Hazard, Screening
from exportproof.signature import Signature

ONE_SOURCE = " This rests on one source."


class Screen:
    def __init__(self, ops: list[Operation], signature: Signature):
        self._ops, self._signature = ops, signature
        self._worst: dict[Rule, dict[Operation, float]] = {rule: {} for rule in RULES}
        self._watched: dict[Operation, list[Rule]] = defaultdict(list)
        self._work: Counter[Operation] = Counter()
        for op in filter(is_fp16, ops):
            for rule in (rule for rule in RULES if op.op_type in rule.ops):
                self._watched[op] += [rule] if rule.in_values else []
                self._note(rule, op, rule.in_program(op) if rule.in_program else None)

    def __call__(self, op: Operation, inputs: dict[str, Value], results: list[Value]) -> None:
        """An observer of the executor."""
        if work := multiply_adds(op, inputs, results[0] if results else None):
            self._work[op] += work
        for rule in self._watched.get(op, ()):
            assert rule.in_values is not None
            self._note(rule, op, rule.in_values(op, inputs, results[0]))

    def screening(self, module_of: Callable[[Operation], str | None]) -> Screening:
        total, blocked = self._work.total(), defaultdict[str, list[Operation]](list)
        for op in self._ops:
            if reason := blocker(op, self._signature):
                blocked[reason].append(op)
        blockers = (
            Blocker(reason, len(ops), sum(self._work[op] for op in ops) / max(total, 1))
            for reason, ops in blocked.items()
        )
        return Screening(tuple(self._hazards(module_of)), tuple(blockers), total)

    def _note(self, rule: Rule, op: Operation, value: float | None) -> None:
        if value is not None:
            worse = min if rule.lower_is_worse else max
            self._worst[rule][op] = worse(value, self._worst[rule].get(op, value))

    def _hazards(self, module_of: Callable[[Operation], str | None]) -> Iterator[Hazard]:
        for rule, values in self._worst.items():
            ranked = sorted(values, key=values.__getitem__, reverse=not rule.lower_is_worse)
            for units in rule.units:
                for op in (op for op in ranked if units != NEURAL_ENGINE or may_run_there(op)):
                    text = rule.text.format(values[op]) + ONE_SOURCE * rule.one_source
                    node = op.outputs[0].name
                    yield Hazard(units, rule.name, node, module_of(op), text, rule.one_source)
