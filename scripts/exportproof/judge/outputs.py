"""One output of one call, against its reference and the gates."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from exportproof.arrays import Array
from exportproof.judge import metrics
from exportproof.judge.allowances import ALLOWANCES, NOISE_CAP, NOISE_MULTIPLE, settled_argmax
from exportproof.judge.gates import DEFAULTS
from exportproof.records.verdicts import Breach, Gates, OutputResult

FEW_VALUES = 8
STILL_MASKED = 0.75  # of a mask constant
Miss = tuple[Breach, str]  # a gate that is missed: its figure, and the problem in words


@dataclass(frozen=True)
class Expected:
    """An output as the fixture knows it."""

    name: str
    values: Array
    valid: Array | None = None  # true where it counts, over its leading axes
    noise: float | None = None
    typical: float = 0.0  # its RMS in the user's cases
    argmax: bool = False
    is_budgeted: bool = False  # its flips are counted, and fail nothing by themselves
    rounding: float | None = None  # the error that rounding is expected to give
    draws: tuple[Array, ...] = ()  # further ones, where it is random
    steps: tuple[int, int] | None = None  # of a stream: the axis that they lie along, and how many
    forced: Array | None = None  # of a generation: the token that was chosen at each step

    def valid_in(self, shape: tuple[int, ...]) -> Array:
        valid = np.ones((), bool) if self.valid is None else self.valid
        return np.broadcast_to(valid.reshape(valid.shape + (1,) * (len(shape) - valid.ndim)), shape)

    @property
    def has_nan(self) -> bool:
        return bool(np.isnan(self.values[self.valid_in(self.values.shape)]).any())


@dataclass(frozen=True)
class Judged:
    result: OutputResult
    problems: list[str]  # each reads on from "output NAME "


def judge_output(expected: Expected, port: Array, gates: Gates) -> Judged:
    if problem := incomparable(expected, port):
        return Judged(OutputResult(expected.name, noise=expected.noise), [problem])
    reference, values = metrics.as_real(expected.values), metrics.as_real(port)
    valid = expected.valid_in(reference.shape)
    result = OutputResult(expected.name, noise=expected.noise, compared=int(valid.sum()))
    valid = valid & np.isfinite(reference)  # its infinities are known to be the port's too
    if not valid.any():
        result = dataclasses.replace(result, max_abs_error=0.0, mean_abs_error=0.0)
        return Judged(dataclasses.replace(result, tolerance_needed=0.0, roundings=0.0), [])
    if reference.ndim < 2:
        reference, values, valid = (a.reshape(1, -1) for a in (reference, values, valid))
    rows = _Rows(reference, values, valid, expected, gates)
    reference, values = reference[valid], values[valid]
    error = np.abs(values - reference)
    largest, snr = float(error.max()), float(rows.snr.min())
    size = max(metrics.signal_peak(reference), expected.typical)
    result = dataclasses.replace(
        result,
        max_abs_error=largest,
        mean_abs_error=float(error.mean()),
        snr_db=snr if math.isfinite(snr) else None,
        cosine=float(rows.cosine.min()),
        tolerance_needed=float((error / (1 + np.abs(reference))).max()),
        atol=None if gates.atol is None else float(rows.atol.max()),
        unmasked=rows.unmasked,
        relative_error=_ratio(largest, size),
        roundings=_ratio(largest, expected.rounding),
    )
    if expected.values.dtype.kind in "biu":
        # Ids, counts and flags: one that is off by one is as wrong as any other.
        misses = list(_differences(expected, port, gates))
        result = dataclasses.replace(result, whole_numbers=True)
    else:
        misses = list(itertools.islice(rows.misses(gates, result), 1))
    if gates.min_cosine is not None and (result.cosine or 0) < gates.min_cosine:
        problem = f"has a cosine of {result.cosine:.5f} (min_cosine is {gates.min_cosine:g})"
        misses.append((Breach("cosine", result.cosine, gates.min_cosine), problem))
    if expected.argmax and expected.values.ndim:
        result, flips = _argmax(expected, port, gates, result)
        misses += flips
    result = dataclasses.replace(result, breach=misses[0][0] if misses else None)
    return Judged(result, [problem for _, problem in misses])


def _ratio(error: float, measure: float | None) -> float | None:
    return 0.0 if error == 0 else error / measure if measure else None


class _Rows:
    """A figure for each row of a batch: a loud row must not hide a quiet one."""

    def __init__(
        self, reference: Array, port: Array, valid: Array, expected: Expected, gates: Gates
    ):
        valid = valid.reshape(len(valid), -1)
        self.index, self.is_batch = np.flatnonzero(valid.any(1)), len(valid) > 1
        reference, port = (
            np.where(valid, a.reshape(valid.shape), 0)[self.index] for a in (reference, port)
        )
        valid = valid[self.index]
        counted = valid.copy()
        for row in np.flatnonzero(reference.min(1) <= metrics.MASK_CONSTANT):
            counted[row, counted[row]] = metrics.signal_positions(reference[row, counted[row]])
        # Mask constants are no signal, so no SNR sees them. But they have to go on masking.
        masked = valid & ~(counted & metrics.signal_positions(reference))
        depth = min(metrics.MASK_CONSTANT, -30 * np.abs(reference[~masked]).max(initial=0))
        self.unmasked = int((masked & (port > np.maximum(STILL_MASKED * reference, depth))).sum())

        allowance = ALLOWANCES[gates.precision]
        error, count = np.abs(port - reference), counted.sum(1)
        size = metrics.row_rms(reference * counted, count)
        noise = NOISE_MULTIPLE * (expected.noise or 0)
        self.cosine = metrics.row_cosines(reference * counted, port * counted)
        self.atol = np.full(len(size), gates.atol or 0.0)
        self.excess = self.offence = self.limit = np.zeros(len(size))
        if gates.atol is not None:
            if "atol" not in gates.written:
                # The median, as one outlier must not loosen the limit on all the other values.
                bulk = np.minimum(size, 1.5 * metrics.row_medians(np.abs(reference), counted))
                floor = np.maximum(np.minimum(noise, NOISE_CAP * size), allowance.rounding * bulk)
                self.atol = np.maximum(self.atol, floor)
            over = error - (self.atol[:, None] + (gates.rtol or 0) * np.abs(reference))
            self.excess, self.offence = over.max(1), (error * (over > 0)).max(1)
            worst = (error * (over > 0)).argmax(1)[:, None]
            self.limit = np.take_along_axis(error - over, worst, 1)[:, 0]

        # A few values can all cancel to nearly nothing, which leaves no signal to measure against.
        few = (count < FEW_VALUES) | (size == 0)
        signal = np.maximum(size, few * allowance.cancellation * expected.typical)
        typical_error = metrics.row_rms(error * counted, count)
        self.snr = metrics.row_decibels(signal, typical_error)
        cap = NOISE_CAP * np.maximum(size, expected.typical)
        within_noise = (error * counted).max(1) <= np.minimum(noise, cap)
        excused = within_noise & ("min_snr_db" not in gates.written)
        if gates.atol is not None:  # where it is all zero, in every case
            excused = np.where(signal == 0, error.max(1) <= allowance.rounding, excused)
        self.too_noisy = ~(self.snr >= gates.min_snr_db) & ~excused

        # An offset that all values share would pass for signal, and hide an error in the rest.
        centred = reference - (reference * counted).sum(1, keepdims=True) / count[:, None]
        varying = np.maximum(metrics.row_rms(centred * counted, count), allowance.flatness * size)
        self.centred_snr = metrics.row_decibels(varying, typical_error)
        self.drowned = (self.centred_snr < gates.min_snr_db) & ~few & ~excused
        if "min_snr_db" in gates.written or gates.min_snr_db < DEFAULTS[gates.precision].min_snr_db:
            self.drowned[:] = False  # the user has said how much relative error will do

    def misses(self, gates: Gates, result: OutputResult) -> Iterator[Miss]:
        """The gates that some row misses, the plainest first."""

        def where(row: np.intp) -> str:
            return f" in row {self.index[row]}" if self.is_batch else ""

        if self.excess.max() > 0:
            row = self.excess.argmax()
            problem = (
                f"is off by {self.offence[row]:.3g}{where(row)} (limit {self.atol[row]:.3g} + "
                f"{100 * (gates.rtol or 0):.3g}%; "
                f"atol = rtol = {result.tolerance_needed:.3g} would pass)"
            )
            yield Breach("error", float(self.offence[row]), float(self.limit[row])), problem
        if self.unmasked:
            problem = f"no longer masks {self.unmasked:,} of the values that the reference masks"
            yield Breach("values unmasked", self.unmasked, 0), problem
        for snr, is_low, about in (
            (self.snr, self.too_noisy, ""),
            (self.centred_snr, self.drowned, " about its mean"),
        ):
            if is_low.any():
                row = np.where(is_low, snr, np.inf).argmin()
                problem = (
                    f"has an SNR of {snr[row]:.1f} dB{about}{where(row)} "
                    f"(min_snr_db is {gates.min_snr_db:g})"
                )
                value = float(snr[row]) if math.isfinite(snr[row]) else None
                yield Breach(f"SNR{about} (dB)", value, gates.min_snr_db), problem


def incomparable(expected: Expected, port: Array) -> str | None:
    """Why no error can be measured. Equal empties and equal infinities are no such reason."""
    reference = expected.values
    if port.dtype.kind not in "biufc" or (port.dtype.kind == "c") != (reference.dtype.kind == "c"):
        return f"has the type {port.dtype}, where the reference has {reference.dtype}"
    if port.shape != reference.shape:
        return f"has the shape {list(port.shape)}, where the reference has {list(reference.shape)}"
    if expected.has_nan:
        return "is NaN in the reference itself, so nothing can pass against it"
    # Padding may hold any number, but a NaN there survives being multiplied by the mask.
    spoilt = (np.isnan(port) & ~np.isnan(reference)) | (np.isinf(port) & np.isfinite(reference))
    if broken := int(spoilt.sum()):
        return f"has {broken:,} of {port.size:,} values that are NaN or infinite"
    infinite = expected.valid_in(reference.shape) & np.isinf(reference)
    if (lost := infinite & (port != reference)).any():
        return (
            f"is {port[lost][0]:.3g} where the reference is {reference[lost][0]} "
            f"({lost.sum():,} of {infinite.sum():,} infinite values differ)"
        )
    return None


def _differences(expected: Expected, port: Array, gates: Gates) -> Iterator[Miss]:
    differ = (port != expected.values)[expected.valid_in(port.shape)]
    if (agreement := float(1 - differ.mean())) < gates.min_agreement:
        problem = (
            f"differs in {differ.sum():,} of {differ.size:,} whole numbers "
            f"(min_agreement is {gates.min_agreement:g})"
        )
        yield Breach("agreement", agreement, gates.min_agreement), problem


def _argmax(
    expected: Expected, port: Array, gates: Gates, result: OutputResult
) -> tuple[OutputResult, list[Miss]]:
    valid = expected.valid_in(port.shape)
    counted = valid.any(-1)
    # Where the mask covers the last axis too, a padded position must not win.
    reference, port = (np.where(valid, a, -np.inf)[counted] for a in (expected.values, port))
    top = reference.argmax(-1)
    flips = int((port.argmax(-1) != top).sum())
    wrong = int((settled_argmax(reference, port, expected.noise, gates) != top).sum())
    agreement = 1 - wrong / top.size
    result = dataclasses.replace(
        result, agreement=agreement, flips=flips, near_ties=flips - wrong, argmaxes=top.size
    )
    if agreement >= gates.min_agreement or expected.is_budgeted:
        return result, []
    problem = (
        f"has another argmax at {wrong:,} of {top.size:,} positions "
        f"(agreement {agreement:.3f}, min_agreement is {gates.min_agreement:g})"
    )
    return result, [(Breach("argmax agreement", agreement, gates.min_agreement), problem)]
