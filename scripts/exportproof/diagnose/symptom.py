"""What is wrong with a row's stored outputs, and on which sample it shows best.

The user's gates play no part, so that a changed tolerance diagnoses nothing again. The default
gates of the row's precision tell a fault from rounding.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from exportproof.arrays import Array, Arrays, load_arrays
from exportproof.diagnose.figures import percent, relative_error
from exportproof.judge.gates import NOISE_MULTIPLE
from exportproof.judge.metrics import as_real
from exportproof.judge.outputs import Expected, judge_output
from exportproof.judge.rows import PURPOSES, RowFolders
from exportproof.judge.samples import Judge
from exportproof.records.fixtures import Sample
from exportproof.records.runs import Call, Run
from exportproof.records.verdicts import Diagnosis

FP32_ROUNDING = 2e-6


@dataclass(frozen=True)
class Symptom:
    """One output of one call."""

    sample: Sample
    call: Call
    expected: Expected
    output: str  # as the port calls it
    port: Array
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
        gap = np.abs(self.counted(self.port) - self.counted(self.expected.values)).max(initial=0)
        return self.error <= FP32_ROUNDING or gap <= NOISE_MULTIPLE * (self.expected.noise or 0)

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


def examine(judge: Judge, run: Run, folders: RowFolders) -> tuple[Symptom | None, Diagnosis | None]:
    """The worst output that can be compared, and the first call that cannot be."""
    worst, rank, obstacle = None, (False, -1.0), None
    for call in run.calls:
        sample = judge.fixture.sample(call.sample)
        if sample.kind == "stress":  # these fail no row
            continue
        for found in _findings(judge, sample, call, folders):
            if isinstance(found, str):
                sentence = f"On {sample.kind} {sample.name}{PURPOSES[call.purpose]}, {found}"
                obstacle = obstacle or Diagnosis(sentence, sample=sample.name)
            elif (found_rank := (found.beyond_default_gates, found.error)) > rank:
                worst, rank = found, found_rank
    return worst, obstacle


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
    owed, port = judge.matched(sample, inputs, reference, outputs)
    for name, expected in owed.items():
        own = (key for key in outputs if np.may_share_memory(outputs[key], port.get(name, 0)))
        symptom = partial(Symptom, sample, call, expected, next(own, name))
        if name not in port:
            yield f'the port has no output "{name}", so there are no values to compare.'
        elif port[name].shape != expected.values.shape:
            yield (
                f'"{name}" has the shape {list(port[name].shape)} and not '
                f"{list(expected.values.shape)}, so its values cannot be compared."
            )
        elif (judged := judge_output(expected, port[name], judge.gates)).problems:
            if judged.result.max_abs_error is None and not _only_port_is_spoilt(expected, port):
                yield f'"{name}" {judged.problems[0]}.'
                continue
            fitting = (o for o in port if not judge_output(expected, port[o], judge.gates).problems)
            yield symptom(port[name], True, next(fitting, None))
        else:
            yield symptom(port[name], False)


def _only_port_is_spoilt(expected: Expected, port: Arrays) -> bool:
    values = port[expected.name]
    if values.dtype.kind != "f" or expected.values.dtype.kind != "f":
        return False
    return bool((~np.isfinite(values) & np.isfinite(expected.values)).any())
