"""Recipes in the config's own selectors, from the cheapest to the most thorough."""

import glob
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from coremltools.converters.mil.mil import Operation

from exportproof.arrays import Array
from exportproof.diagnose.scopes import lineage
from exportproof.exporting.repair.simulation import Costs
from exportproof.formats.coreml.scopes import module_of, selects
from exportproof.formats.selectors import OWN_CODE, pin_of
from exportproof.records.artifacts import Selector


class Fp32Share(NamedTuple):
    work: float  # the share of the multiply-adds that may be in FP32
    size: float  # by how much the file may outgrow the plain one


# A search leaves one only if nothing in it will do. The last ends short of everything in FP32.
ALLOWANCES = (Fp32Share(0.5, 0.1), Fp32Share(0.5, 0.25), Fp32Share(1 - 1e-9, 1.0))
# Prices, where 1 is the first allowance's work or size. An FP32 op also costs casts, and cannot
# run on the Neural Engine; and a recipe is to be read by people.
ALL_OPS, ONE_SELECTOR = 0.3, 0.03
RUNG = 0.8  # each recipe of a ladder leaves at most this much of the error of the one before
OVERFLOW, BLIND = 1e4, 1e-12  # scores, where all the finite ones add up to 1


@dataclass(frozen=True, eq=False)
class Recipe:
    selectors: tuple[Selector, ...]
    kept: frozenset[Operation]
    fp16_share: float

    @property
    def pin(self) -> str:
        return pin_of(self.selectors)


PLAIN = Recipe((), frozenset(), 1.0)


class Recipes:
    def __init__(self, ops: Sequence[Operation], costs: Costs):
        self.ops = ops
        self._work = costs.multiply_adds / max(costs.multiply_adds.sum(), 1)
        self._size = costs.growth
        self._work_price = self._work / ALLOWANCES[0].work
        self._price = (
            self._work_price + self._size / ALLOWANCES[0].size + ALL_OPS / max(len(ops), 1)
        )
        candidates = dict(self._candidates())
        self._selectors = list(candidates)
        self._members = np.zeros((len(candidates), len(ops)))  # 1 where a selector takes an op
        for row, members in zip(self._members, candidates.values(), strict=True):
            row[members] = 1

    def of(self, selectors: Sequence[Selector]) -> Recipe:
        kept = np.array([any(selects(s, op) for s in selectors) for op in self.ops], bool)
        return Recipe(
            tuple(selectors),
            frozenset(op for op, is_kept in zip(self.ops, kept, strict=True) if is_kept),
            max(0.0, round(1 - float(self._work[kept].sum()), 9)),
        )

    def ladders(
        self, scores: Array, allowances: Sequence[Fp32Share] = ALLOWANCES
    ) -> Iterator[list[Recipe]]:
        """For each allowance, recipes that leave less and less of the estimated error."""
        overflows = np.isinf(scores)
        # Every op gets a little, so that a ladder goes on where the estimate is blind.
        left = np.where(overflows, OVERFLOW, scores / (scores[~overflows].sum() or 1)) + BLIND
        for allowance in allowances:
            steps = list(self._climb(left, self._price, allowance))
            # Size can run out while much work is still to be had, which a lower price then spends.
            thorough = list(self._climb(left, self._price - 0.9 * self._work_price, allowance))
            top = min(steps[-1:] + thorough[-1:], default=None)
            rungs: list[tuple[float, list[int]]] = []
            for step in steps[:-1]:
                if not rungs or step[0] < RUNG * rungs[-1][0]:
                    rungs.append(step)
            chosen = [selectors for _, selectors in (*rungs, *([top] if top else []))]
            recipes = [self._written(self._simplified(each, allowance)) for each in chosen]
            yield list({recipe.kept: recipe for recipe in recipes}.values())

    def _climb(
        self, scores: Array, price: Array, allowance: Fp32Share
    ) -> Iterator[tuple[float, list[int]]]:
        """Add the selector that removes the most error for its price, until none fits."""
        chosen: list[int] = []
        rest = np.ones(len(self.ops), bool)
        while (gains := self._members @ (scores * rest) * self._fits(rest, allowance)).any():
            best = int(np.argmax(gains / (self._members @ (price * rest) + ONE_SELECTOR)))
            chosen, rest = [*chosen, best], rest & (self._members[best] == 0)
            yield float(np.sqrt(scores[rest].sum())), chosen

    def _fits(self, rest: Array, allowance: Fp32Share) -> Array:
        """Which selectors can be added, when `rest` marks the ops that are still in FP16."""
        work, size = (
            cost[~rest].sum() + self._members @ (cost * rest) for cost in (self._work, self._size)
        )
        leaves_some = self._members @ rest < rest.sum()
        return (work <= allowance.work) & (size <= allowance.size + 1e-9) & leaves_some

    def _simplified(self, chosen: list[int], allowance: Fp32Share) -> list[int]:
        """Put one wider selector in place of several, where that costs less than they do."""
        while True:
            members = self._members[chosen]
            rest = members.sum(0) == 0
            covers = self._members @ members.T == members.sum(1)  # by candidate, and chosen one
            saving = ONE_SELECTOR * (covers.sum(1) - 1) - self._members @ (self._price * rest)
            best = int(np.argmax(saving := saving * self._fits(rest, allowance)))
            if saving[best] <= 0:
                return chosen
            chosen = [*(c for c, gone in zip(chosen, covers[best], strict=True) if not gone), best]

    def _written(self, chosen: Sequence[int]) -> Recipe:
        """The recipe in the order of execution, with one selector for a module's op types."""
        written: dict[object, Selector] = {}
        for index in sorted(chosen, key=lambda index: (self._members[index].argmax(), index)):
            selector = self._selectors[index]
            key = selector.module if selector.op else selector
            before = written[key].op if key in written else ()
            written[key] = Selector(selector.module, (*before, *selector.op), selector.except_op)
        return self.of(list(written.values()))

    def _candidates(self) -> Iterator[tuple[Selector, list[int]]]:
        """For each module, alone and over all layers: all its ops, the light ones, or one type."""
        groups: dict[str | None, list[int]] = defaultdict(list)
        for index, op in enumerate(self.ops):
            paths = [glob.escape(path) for path in lineage(module_of(op))] or [OWN_CODE]
            wild = [re.sub(r"(?<![^.])\d+(?![^.])", "*", path) for path in paths]
            for module in dict.fromkeys((None, *paths, *wild)):
                groups[module].append(index)
        seen = set()
        # Of the selectors for one set of ops, the one that names its module most exactly wins.
        for module in sorted(groups, key=lambda m: (m is None, "*" in (m or ""), -len(m or ""))):
            types = {index: self.ops[index].op_type for index in groups[module]}
            heavy = sorted({types[i] for i in types if self._work[i] and self._size[i]})
            selectors = [Selector(module)] if module else []
            for left_out in ([[name] for name in heavy] + [heavy]) if heavy else ():
                selectors.append(Selector(module, except_op=tuple(left_out)))
            selectors += [Selector(module, (name,)) for name in sorted(set(types.values()))]
            for selector in selectors:
                wanted = set(selector.op or types.values()) - set(selector.except_op)
                members = tuple(index for index, name in types.items() if name in wanted)
                if members and members not in seen:
                    seen.add(members)
                    yield selector, list(members)
