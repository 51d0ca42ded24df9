"""One output of one call, against its reference and the gates."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from exportproof.arrays import Array
from exportproof.judge import metrics
from exportproof.judge.gates import ALLOWANCES, DEFAULTS, NOISE_CAP, NOISE_MULTIPLE
from exportproof.records.verdicts import Gates, OutputResult

FEW_VALUES = 8


@dataclass(frozen=True)
class Expected:
    """An output as the fixture knows it."""

    name: str
    values: Array
    valid: Array | None = None  # true where it counts, over its leading axes
    noise: float | None = None
    typical: float = 0.0  # its RMS in the user's cases
    argmax: bool = False


@dataclass(frozen=True)
class Judged:
    result: OutputResult
    problems: list[str]  # each reads on from "output NAME "


def judge_output(expected: Expected, port: Array, gates: Gates) -> Judged:
    if problem := _incomparable(expected, port):
        return Judged(OutputResult(expected.name, noise=expected.noise), [problem])
    reference, values = metrics.as_real(expected.values), metrics.as_real(port)
    valid = _valid(expected, reference.shape)
    if reference.ndim < 2:
        reference, values, valid = (a.reshape(1, -1) for a in (reference, values, valid))
    rows = _Rows(reference, values, valid, expected, gates)
    error = np.abs(values[valid] - reference[valid])
    snr = float(rows.snr.min())
    result = OutputResult(
        name=expected.name,
        max_abs_error=float(error.max()),
        mean_abs_error=float(error.mean()),
        snr_db=snr if math.isfinite(snr) else None,
        cosine=float(rows.cosine.min()),
        tolerance_needed=float((error / (1 + np.abs(reference[valid]))).max()),
        noise=expected.noise,
        atol=None if gates.atol is None else float(rows.atol.max()),
    )

    def where(row: np.intp) -> str:
        return f" in row {rows.index[row]}" if len(reference) > 1 else ""

    problems = []
    if expected.values.dtype.kind in "biu":
        # Ids, counts and flags: one that is off by one is as wrong as any other.
        problems += _differences(expected, port, gates)
    elif rows.excess.max() > 0:
        row = rows.excess.argmax()
        problems.append(
            f"is off by {rows.offence[row]:.3g}{where(row)} (limit {rows.atol[row]:.3g} + "
            f"{100 * (gates.rtol or 0):.3g}%; "
            f"atol = rtol = {result.tolerance_needed:.3g} would pass)"
        )
    elif rows.too_noisy.any():
        row = np.where(rows.too_noisy, rows.snr, np.inf).argmin()
        problems.append(
            f"has an SNR of {rows.snr[row]:.1f} dB{where(row)} (min_snr_db is {gates.min_snr_db:g})"
        )
    elif rows.drowned.any():
        row = np.where(rows.drowned, rows.centred_snr, np.inf).argmin()
        problems.append(
            f"has an SNR of {rows.centred_snr[row]:.1f} dB about its mean{where(row)} "
            f"(min_snr_db is {gates.min_snr_db:g})"
        )
    if gates.min_cosine is not None and (result.cosine or 0) < gates.min_cosine:
        problems.append(f"has a cosine of {result.cosine:.5f} (min_cosine is {gates.min_cosine:g})")
    if expected.argmax and expected.values.ndim:
        result, flips = _argmax(expected, port, gates, result)
        problems += flips
    return Judged(result, problems)


def settled_argmax(reference: Array, port: Array, noise: float | None, gates: Gates) -> Array:
    """The port's argmax, but the reference's own wherever that is a near tie between the two."""
    reference = reference.astype(np.float64)
    ours, theirs = reference.argmax(-1), port.argmax(-1)
    top = reference.max(-1)
    gap = top - np.take_along_axis(reference, np.expand_dims(theirs, -1), -1)[..., 0]
    size = np.abs(top)
    from_noise = min(NOISE_MULTIPLE * (noise or 0), NOISE_CAP * metrics.signal_rms(reference))
    width = np.maximum(ALLOWANCES[gates.precision].rounding * size, from_noise)
    return np.where(gap <= width, ours, theirs)


class _Rows:
    """A figure for each row of a batch: a loud row must not hide a quiet one."""

    def __init__(
        self, reference: Array, port: Array, valid: Array, expected: Expected, gates: Gates
    ):
        valid = valid.reshape(len(valid), -1)
        self.index = np.flatnonzero(valid.any(1))
        reference, port = (
            np.where(valid, a.reshape(valid.shape), 0)[self.index] for a in (reference, port)
        )
        counted = valid[self.index]
        for row in np.flatnonzero(reference.min(1) <= metrics.MASK_CONSTANT):
            counted[row, counted[row]] = metrics.signal_positions(reference[row, counted[row]])

        allowance = ALLOWANCES[gates.precision]
        error, count = np.abs(port - reference), counted.sum(1)
        size = metrics.row_rms(reference * counted, count)
        noise = NOISE_MULTIPLE * (expected.noise or 0)
        self.cosine = metrics.row_cosines(reference * counted, port * counted)
        self.atol = np.full(len(size), gates.atol or 0.0)
        self.excess = self.offence = np.zeros(len(size))
        if gates.atol is not None:
            if "atol" not in gates.written:
                # The median, as one outlier must not loosen the limit on all the other values.
                bulk = np.minimum(size, 1.5 * metrics.row_medians(np.abs(reference), counted))
                floor = np.maximum(np.minimum(noise, NOISE_CAP * size), allowance.rounding * bulk)
                self.atol = np.maximum(self.atol, floor)
            over = error - (self.atol[:, None] + (gates.rtol or 0) * np.abs(reference))
            self.excess, self.offence = over.max(1), (error * (over > 0)).max(1)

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


def _incomparable(expected: Expected, port: Array) -> str | None:
    reference = expected.values
    if port.dtype.kind not in "biufc" or (port.dtype.kind == "c") != (reference.dtype.kind == "c"):
        return f"has the type {port.dtype}, where the reference has {reference.dtype}"
    if port.shape != reference.shape:
        return f"has the shape {list(port.shape)}, where the reference has {list(reference.shape)}"
    valid = _valid(expected, reference.shape)
    if not valid.any():
        return "is empty, or has no valid position, so there is nothing to compare"
    if not np.isfinite(reference[valid]).all():
        return "is not finite in the reference itself, so nothing can pass against it"
    # Padding may hold any number, but a NaN there survives being multiplied by the mask.
    if broken := int((~np.isfinite(port) & np.isfinite(reference)).sum()):
        return f"has {broken:,} of {port.size:,} values that are NaN or infinite"
    return None


def _valid(expected: Expected, shape: tuple[int, ...]) -> Array:
    valid = np.ones((), bool) if expected.valid is None else expected.valid
    return np.broadcast_to(valid.reshape(valid.shape + (1,) * (len(shape) - valid.ndim)), shape)


def _differences(expected: Expected, port: Array, gates: Gates) -> list[str]:
    valid = _valid(expected, port.shape)
    differ = port[valid] != expected.values[valid]
    if 1 - differ.mean() >= gates.min_agreement:
        return []
    return [
        f"differs in {differ.sum():,} of {differ.size:,} whole numbers "
        f"(min_agreement is {gates.min_agreement:g})"
    ]


def _argmax(
    expected: Expected, port: Array, gates: Gates, result: OutputResult
) -> tuple[OutputResult, list[str]]:
    valid = _valid(expected, port.shape)
    counted = valid.any(-1)
    # Where the mask covers the last axis too, a padded position must not win.
    floor = min(expected.values[valid].min(), port[valid].min()).astype(np.float64)
    floor -= 1 + abs(floor)
    reference, port = (np.where(valid, a, floor)[counted] for a in (expected.values, port))
    top = reference.argmax(-1)
    flips = int((port.argmax(-1) != top).sum())
    wrong = int((settled_argmax(reference, port, expected.noise, gates) != top).sum())
    agreement = 1 - wrong / top.size
    result = dataclasses.replace(result, agreement=agreement, flips=flips, near_ties=flips - wrong)
    if agreement >= gates.min_agreement:
        return result, []
    return result, [
        f"has another argmax at {wrong:,} of {top.size:,} positions "
        f"(agreement {agreement:.3f}, min_agreement is {gates.min_agreement:g})"
    ]
