"""The page's bar charts, on a logarithmic scale. Heights run from 0 to 100."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from exportproof.records.verdicts import Diagnosis, SampleResult
from exportproof.report import figures, wording

# A name, its value and the part of that to darken. A value of None is not finite.
Entry = tuple[str, float | None, float | None]


@dataclass(frozen=True)
class Chart:
    bars: list[tuple[str, float, float, str]]  # its tooltip, height, dark height and CSS class
    ticks: list[tuple[str, float]]
    culprit: str | None


def by_layer(diagnosis: Diagnosis | None) -> Chart | None:
    if diagnosis is None or len(diagnosis.layers) < 2:
        return None
    entries = [(layer.name, layer.error, layer.own_error) for layer in diagnosis.layers]
    return _chart(entries, figures.culprit_at(diagnosis), most_ticks=4)


def by_token(result: SampleResult) -> Chart | None:
    output = next((output for output in result.outputs if output.kl), None)
    if output is None:
        return None
    entries = [(f"token {at}", kl, kl) for at, kl in enumerate(output.kl, 1)]
    return _chart(entries, output.first_wrong_step and output.first_wrong_step - 1, most_ticks=2)


def _chart(entries: Sequence[Entry], culprit: int | None, most_ticks: int) -> Chart:
    positive = [figures.drawable(value) for _, value, _ in entries if value] or [1.0]
    high = math.ceil(math.log10(max(positive)))
    low = max(math.floor(math.log10(min(positive))) - 1, high - 12)

    def height(value: float | None) -> float:
        part = (math.log10(value) - low) / (high - low) if value else 0.0
        return round(100 * min(max(part, 0.0), 1.0), 1)

    bars = []
    for i, (name, value, dark) in enumerate(entries):
        if value is None:
            tooltip, whole, kind = f"{name}: not finite", 100.0, "broken"
        else:
            tooltip, whole, kind = f"{name}: {wording.number(value)}", height(value), "whole"
        bars.append((tooltip, whole, height(dark), "culprit" if i == culprit else kind))
    powers = range(high, low, -math.ceil((high - low) / most_ticks))
    ticks = [(f"{10.0**power:g}", height(10.0**power)) for power in powers]
    return Chart(bars, ticks, None if culprit is None else entries[culprit][0])
