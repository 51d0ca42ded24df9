"""What is wrong with a row's stored outputs, and on which sample it shows best.

The user's gates play no part, so that a changed tolerance diagnoses nothing again. The default
gates of the row's precision tell a fault from rounding.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from exportproof.arrays import Array, Arrays, load_arrays
from exportproof.diagnose.figures import percent, relative_error
from exportproof.judge import fidelity
from exportproof.judge.allowances import NOISE_MULTIPLE
from exportproof.judge.metrics import as_real
from exportproof.judge.others import load_others
from exportproof.judge.outputs import Expected
from exportproof.judge.rows import PURPOSES, RowFolders
from exportproof.judge.samples import Judge
from exportproof.records.fixtures import Sample
from exportproof.records.runs import Call, Run
from exportproof.records.verdicts import Diagnosis, OutputResult

FP32_ROUNDING = 2e-6
LONG = 3  # times the first case: tracing such a probe takes long


@dataclass(frozen=True)
class Symptom:
    """One output of one call."""

    sample: Sample
    call: Call
    expected: Expected
    output: str  # as the port calls it
    port: Array
    result: OutputResult
    read: Callable[[Array], Array]  # brings other values of `output` into the source's form
    beyond_default_gates: bool
    swapped_with: str | None = None

    @property
    def place(self) -> str:
        return f"{self.sample.kind} {self.sample.name}{PURPOSES[self.call.purpose]}"

    @property
    def error(self) -> float:
        return self.error_of(self.port)

    @property
    def is_fp32_rounding(self) -> bool:
        if self.beyond_default_gates:
            return False
        gap = self.result.max_abs_error or 0
        return self.error <= FP32_ROUNDING or gap <= NOISE_MULTIPLE * (self.expected.noise or 0)

    @property
    def is_approximate(self) -> bool:
        return fidelity.is_beyond_rounding(self.result)

    def counted(self, values: Array) -> Array:
        """The valid positions, and any that should be finite and are not."""
        values, reference = as_real(values), as_real(self.expected.values)
        valid = self.expected.valid
        if valid is not None:
            spoilt = (~np.isfinite(values) & np.isfinite(reference)).any()
            return values[valid] * (math.nan if spoilt else 1)
        return values

    def error_of(self, values: Array) -> float:
        return relative_error(self.counted(self.expected.values), self.counted(values))

    @property
    def state(self) -> str:
        return f"off by {percent(self.error)}" if math.isfinite(self.error) else "not finite"

    def __str__(self) -> str:
        return f'On {self.place}, "{self.expected.name}" is {self.state}'


@dataclass(frozen=True)
class Examination:
    symptom: Symptom | None  # the worst output that can be compared
    obstacle: Diagnosis | None  # about the first call that cannot be
    is_plainly_exact: bool
    is_partial: bool  # an output is random, or whole numbers differ: no module's error shows that


def examine(judge: Judge, run: Run, folders: RowFolders) -> Examination:
    worst, obstacle, is_exact, is_partial = None, None, True, False
    rank: tuple[float, ...] = ()
    sizes = {
        sample.name: (folders.fixture / "inputs" / sample.file).stat().st_size
        for sample in judge.fixture.samples
    }
    usual = LONG * max(sizes[s.name] for s in judge.fixture.samples if s.kind == "case")
    for call in run.calls:
        sample = judge.fixture.sample(call.sample)
        if sample.kind == "stress":  # these fail no row
            continue
        is_partial |= bool(set(sample.random) - judge.ignored)
        for found in _findings(judge, sample, call, folders):
            if isinstance(found, str):
                sentence = f"On {sample.kind} {sample.name}{PURPOSES[call.purpose]}, {found}"
                obstacle = obstacle or Diagnosis(sentence, sample=sample.name)
                continue
            is_exact &= fidelity.is_rounding(found.result, sample.kind)
            is_partial |= found.result.roundings is None
            if (own := _rank(found, judge, sizes[sample.name] <= usual)) > rank:
                worst, rank = found, own
    return Examination(worst, obstacle, is_exact, is_partial)


def _rank(found: Symptom, judge: Judge, is_short: bool) -> tuple[float, ...]:
    if step := found.result.first_wrong_step:  # an earlier one may be the cause of the others
        return 4, found.sample.kind == "case", -step
    if found.beyond_default_gates or judge.gates.precision != "fp32":
        return 2 + found.beyond_default_gates, is_short, found.error
    roundings = found.result.roundings or 0
    return found.is_approximate, roundings > fidelity.ROUNDING, is_short, roundings


def _findings(
    judge: Judge, sample: Sample, call: Call, folders: RowFolders
) -> Iterator[Symptom | str]:
    if call.file is None:
        yield (
            "the port raised an error, so there are no values to compare. If it takes the cases, "
            "a size of the exporter's example is probably fixed inside it."
        )
        return
    inputs = load_arrays(folders.fixture / "inputs" / sample.file)
    reference = load_arrays(folders.fixture / "reference" / sample.file)
    outputs = load_arrays(folders.run / "outputs" / call.file)
    others = load_others(folders.fixture, sample)
    owed, port = judge.matched(sample, inputs, reference, outputs, others)

    def read(name: str, theirs: str, values: Array) -> Array:
        other = {**outputs, theirs: values.reshape(outputs[theirs].shape)}
        return judge.matched(sample, inputs, reference, other, others)[1][name]

    for name, expected in owed.items():
        if name not in port:
            yield f'the port has no output "{name}", so there are no values to compare.'
            continue
        if expected.has_nan and sample.kind != "case":
            continue
        judged = judge.output(expected, port[name])
        own = (key for key in outputs if np.may_share_memory(outputs[key], port[name]))
        theirs = next(own, name if name in outputs else next(n for n in outputs if n not in port))
        symptom = partial(
            Symptom,
            sample,
            call,
            expected,
            theirs,
            port[name],
            judged.result,
            partial(read, name, theirs),
        )
        if judged.result.random:
            yield from (f'"{name}" {problem}.' for problem in judged.problems[:1])
        elif port[name].shape != expected.values.shape:
            yield (
                f'"{name}" has the shape {list(port[name].shape)} and not '
                f"{list(expected.values.shape)}, so its values cannot be compared."
            )
        elif not judged.problems:
            yield from [symptom(False)] if judged.result.compared else []
        elif judged.result.max_abs_error is None and not _only_port_is_spoilt(expected, port):
            yield f'"{name}" {judged.problems[0]}.'
        else:
            fitting = (o for o in port if not judge.output(expected, port[o]).problems)
            yield symptom(True, next(fitting, None))


def _only_port_is_spoilt(expected: Expected, port: Arrays) -> bool:
    values = port[expected.name]
    if values.dtype.kind != "f" or expected.values.dtype.kind != "f":
        return False
    return bool((~np.isfinite(values) & np.isfinite(expected.values)).any())
