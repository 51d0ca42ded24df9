"""A random output, against the spread of the source's own draws.

The port's values are treated as one more draw. The limit comes from how far each of the source's
draws lies from the rest, so nothing is assumed about the kind of noise.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from exportproof.arrays import Array
from exportproof.judge import metrics
from exportproof.judge.outputs import Expected, Judged, incomparable, judge_output
from exportproof.records.verdicts import Breach, Gates, OutputResult

# Times the farthest of the source's own draws. One value strays further by chance than all do.
LIMITS = {"overall": 3.0, "in one value": 5.0}
CHANCE_REPEATS = 2  # among the draws of a value that is never the same twice but for rounding
HUGE = 1e30


def judge_random(expected: Expected, port: Array, gates: Gates) -> Judged:
    result = OutputResult(expected.name, random=True)
    draws = [expected.values, *expected.draws]
    if any(draw.shape != expected.values.shape for draw in draws):
        return _judge_outline(draws, port, gates, result)
    # A random mask puts its infinities elsewhere in each draw.
    bounded = dataclasses.replace(expected, values=_bounded(expected.values))
    if problem := incomparable(bounded, _bounded(port)):
        return Judged(result, [problem])
    values = metrics.as_real(bounded.values)
    valid = expected.valid_in(values.shape)
    stack = np.stack([metrics.as_real(_bounded(draw))[valid] for draw in draws])
    result = dataclasses.replace(result, compared=stack.shape[1])
    judged = _judge_distance(stack, metrics.as_real(_bounded(port))[valid], gates, result)

    # Beside noise that never repeats, values that never change are a steady part of the output.
    repeats = _repeats(stack)
    is_steady = repeats == len(stack) - 1
    if not judged.problems and is_steady.any() and (is_steady | (repeats <= CHANCE_REPEATS)).all():
        steady = np.zeros(values.shape, bool)
        steady[valid] = is_steady
        part = Expected(expected.name, values, steady, typical=expected.typical)
        found = judge_output(part, metrics.as_real(_bounded(port)), gates)
        problems = [f"{problem}, where the source is not random" for problem in found.problems]
        return Judged(dataclasses.replace(result, breach=found.result.breach), problems)
    return judged


def _judge_outline(
    draws: Sequence[Array], port: Array, gates: Gates, result: OutputResult
) -> Judged:
    """Where even the shape is drawn, only the sizes and the level can be held to anything."""
    if port.dtype.kind not in "biufc" or {draw.ndim for draw in draws} != {port.ndim}:
        return Judged(result, [f"has the shape {list(port.shape)}, which no draw's is like"])
    if np.isnan(port).any():
        return Judged(result, ["has values that are NaN"])
    sizes = np.array([draw.shape for draw in draws], float)
    if (fixed := np.ptp(sizes, axis=0) == 0).any() and (sizes[0] != port.shape)[fixed].any():
        return Judged(result, [f"has the shape {list(port.shape)}, which no draw's is like"])
    *levels, level = (np.array([metrics.signal_rms(values)]) for values in (*draws, port))
    judged = _judge_distance(sizes, np.array(port.shape, float), gates, result)
    return judged if judged.problems else _judge_distance(np.stack(levels), level, gates, result)


def _judge_distance(draws: Array, port: Array, gates: Gates, result: OutputResult) -> Judged:
    if not port.size:
        return Judged(result, [])
    count, mean = len(draws), draws.mean(0)
    squares = np.square(draws - mean).sum(0)
    # A value that seldom changes shows no spread of its own in a few draws.
    least = np.where(_repeats(draws) > CHANCE_REPEATS, np.sqrt(squares.mean() / (count - 1)), 0)

    def distances(gap: Array, variance: Array) -> Array:
        scale = np.maximum(np.sqrt(variance.clip(0)), least).clip(np.finfo(np.float32).tiny)
        return np.array([metrics.rms(gap / scale), (gap / scale).max()])

    gaps = (np.abs(draw - mean) for draw in draws)
    factor = count / (count - 1)  # leaving a draw out moves the mean away from it
    own = [distances(factor * gap, (squares - factor * gap**2) / (count - 2)) for gap in gaps]
    rounding = metrics.signal_rms(mean) * 10 ** (-gates.min_snr_db / 20)
    found = distances((np.abs(port - mean) - rounding).clip(0), squares / (count - 1))
    for (where, limit), ours, theirs in zip(LIMITS.items(), np.max(own, 0), found, strict=True):
        if theirs > limit * ours:
            times = float(theirs / ours) if ours else None
            problem = (
                f"is random, and lies {f'{times:.3g}' if times else 'many'} times as far from the "
                f"source's mean as any of its own {count} draws, {where} (limit {limit:g})"
            )
            breach = Breach("distance in spreads", times, limit)
            return Judged(dataclasses.replace(result, breach=breach), [problem])
    return Judged(result, [])


def _repeats(draws: Array) -> Array:
    return (np.diff(np.sort(draws, 0), axis=0) == 0).sum(0)


def _bounded(values: Array) -> Array:
    return values.astype(np.float64).clip(-HUGE, HUGE) if values.dtype.kind == "f" else values
