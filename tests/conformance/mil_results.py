"""The results of Apple's MIL op tests, and the known causes of those that fail.

A known cause excuses nothing: its cases count as failures in every figure.
"""

import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field


@dataclass
class Result:
    case: str
    outcome: str = "passed"  # or failed, refused or skipped
    predicted: bool = False  # only a case that reached `predict` says anything about us
    precision: str = ""  # the one that the test asks for, which sets its tolerance
    holds_fp16: bool = False
    ops: list[str] = field(default_factory=list)
    cause: str = ""
    miss: float | None = None  # the largest error, over the largest expected value or 1


FP16_NOISE = 2 * 2.0**-10  # two steps of FP16
MISMATCHED_TOLERANCE = "FP16 tensors are held to the FP32 tolerance, and miss it by FP16 rounding"

# A pattern over "case cause", and what it means.
KNOWN_CAUSES = {
    r"invalid_indices.* result is undefined": (
        "An index is out of range: the test expects an arbitrary result, and we raise an error"
    ),
    r"UnavailableError: .* NeuralNetwork": "Refused: a NeuralNetwork model, no ML Program",
    r"UnavailableError: .* crop_resize with sampling_mode": (
        "Refused: crop_resize in a sampling mode that the spec does not define for boxes"
    ),
    r"UnavailableError: .* Variadic": "Refused: coremltools cannot read back an unknown rank",
    r"CropResize.* 1 / 12 .* violations: 0\.00099": "The test expects 7.899 where 7.9 is exact",
    r"Resample.* assert number_of_cast": "The test counts casts that only an FP16 conversion has",
    # torch in FP64, given the same rounded weights and inputs, is off by up to 0.0032 too.
    r"iOS17.*TestRNN.* absolute difference among violations: 0\.00[0-3]": (
        "FP16 weights are held to the FP32 tolerance, in an RNN that amplifies their rounding"
    ),
    r"BatchNorm.* must have the same data type": (
        "The converter writes a batch_norm of mixed types, which its own reader rejects"
    ),
}


def read_results(path):
    lines = path.read_text().splitlines() if path.exists() else []
    results = (Result(**json.loads(line)) for line in lines)
    return list({result.case: result for result in results}.values())


def has_mismatched_tolerance(result):
    return result.holds_fp16 and result.precision == "fp32"


def known_cause(result):
    if has_mismatched_tolerance(result) and result.miss is not None and result.miss <= FP16_NOISE:
        return MISMATCHED_TOLERANCE
    text = f"{result.case} {result.cause}"
    return next((cause for form, cause in KNOWN_CAUSES.items() if re.search(form, text)), None)


def failures(results):
    return [result for result in results if result.predicted and result.outcome != "passed"]


def unexplained(results):
    return [result for result in failures(results) if known_cause(result) is None]


def tally(results):
    passed = len(results) - len(failures(results))
    return f"{passed} of {len(results)} pass ({passed / max(1, len(results)):.2%})"


def summarise(results):
    reached = [result for result in results if result.predicted]
    groups = {
        "all": reached,
        "FP16": [r for r in reached if r.precision == "fp16"],
        "FP32 throughout": [r for r in reached if r.precision == "fp32" and not r.holds_fp16],
        "FP32 tolerance, FP16 tensors": list(filter(has_mismatched_tolerance, reached)),
        "no precision named": [r for r in reached if not r.precision],
    }
    lines = [f"{len(results)} cases ran, and {len(reached)} reached predict."]
    lines += [f"  {title}: {tally(group)}" for title, group in groups.items()]

    by_op = defaultdict(list)
    for result in reached:
        for op in result.ops:
            by_op[op].append(result)
    low = {op for op, cases in by_op.items() if len(failures(cases)) > 0.01 * len(cases)}
    lines.append(f"{len(by_op)} op types ran; {len(by_op) - len(low)} pass 99% of their cases.")
    lines += [f"  {op}: {tally(by_op[op])}" for op in sorted(low)]

    causes = defaultdict(Counter)
    for result in failures(results):
        cause = known_cause(result) or f"UNEXPLAINED: {result.cause[:200]}"
        causes[cause][result.case.partition("[")[0]] += 1
    for cause, functions in sorted(causes.items()):
        lines.append(f"{functions.total()}: {cause}")
        lines += [f"  {count:4} {function}" for function, count in sorted(functions.items())]

    stopped = Counter(
        result.cause[:70]
        for result in results
        if result.outcome == "failed" and not result.predicted
    )
    lines.append(f"{stopped.total()} cases broke before predict.")
    lines += [f"  {count:4} {cause}" for cause, count in stopped.most_common()]
    return "\n".join(lines)
