"""Drive the MLX lowering with ONNX's own node tests, from the installed package.

    python -m tests.conformance.onnx_nodes [--match REGEX] [--refusals]

Exits 1 if any case is wrong, or breaks without being refused by name.
"""

import argparse
import re
import sys
import warnings
from collections import Counter
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

from exportproof.errors import UnavailableError, describe
from exportproof.executors.onnx_mlx import MlxExecutor, TrainingModeError

# Expanded cases whose expected values are those of the single op, which its expansion does not
# give. They are counted apart, never as passes.
EXPLAINED = {
    r"test_bernoulli.*_expanded": "expects the draws of numpy's generator",
    r"test_logsoftmax_small_log_probability.*_expanded": "log(1 + tiny) is 0 in the graph's type",
    r"test_attention_4d_causal_fp16_expanded": "2 FP16 steps off: our Softmax sums in FP32",
}
VERDICTS = ("pass", "refused", "explained", "wrong", "broke")


@dataclass(frozen=True)
class Outcome:
    name: str
    op_type: str
    verdict: str  # one of VERDICTS
    detail: str = ""


def load_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the suite overflows and divides by zero on purpose
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def is_expanded(name):
    """Whether the case is another case's op, spelled out in simpler ops."""
    return "_expanded" in name


def as_value(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else value


def difference(actual, expected, rtol, atol):
    """What differs, or None. Shapes and types must be equal, and NaN stand where NaN does."""
    if expected is None or actual is None:
        return None if actual is expected else "only one side is an empty optional"
    if isinstance(expected, list):
        if not isinstance(actual, list) or len(actual) != len(expected):
            return "the sequences differ in length"
        pairs = zip(actual, expected, strict=True)
        return next(filter(None, (difference(a, e, rtol, atol) for a, e in pairs)), None)
    expected = np.asarray(as_value(expected))
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype}{actual.shape} for {expected.dtype}{expected.shape}"
    if expected.dtype.kind in "biu":
        close = actual == expected
    else:
        if expected.dtype.name == "bfloat16":
            rtol = max(rtol, 2**-6)  # as in the suite's own runner
        wide = actual.astype(np.float64), expected.astype(np.float64)
        close = np.isclose(*wide, rtol=rtol, atol=atol, equal_nan=True)
    if close.all():
        return None
    return f"{(~close).sum()} of {close.size}: {actual[~close][0]} for {expected[~close][0]}"


def run_case(case):
    graph = case.model.graph
    # A few cases feed their op from Constant nodes.
    op_type = next((n.op_type for n in graph.node if n.op_type != "Constant"), "Constant")
    try:
        executor = MlxExecutor(case.model)
        for inputs, outputs in case.data_sets:
            named = zip(graph.input, inputs, strict=True)
            results = executor.run({info.name: as_value(value) for info, value in named})
            for info, expected in zip(graph.output, outputs, strict=True):
                if found := difference(results[info.name], expected, case.rtol, case.atol):
                    for pattern, cause in EXPLAINED.items():
                        if re.match(pattern, case.name):
                            return Outcome(case.name, op_type, "explained", cause)
                    return Outcome(case.name, op_type, "wrong", f"{info.name}: {found}")
    except (UnavailableError, TrainingModeError) as error:
        return Outcome(case.name, op_type, "refused", describe(error).partition(". ")[0])
    except Exception as error:
        return Outcome(case.name, op_type, "broke", describe(error))
    return Outcome(case.name, op_type, "pass")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--match", default="", help="only the cases whose names match")
    parser.add_argument("--refusals", action="store_true", help="count each reason for refusal")
    arguments = parser.parse_args()
    outcomes = [run_case(case) for case in load_cases() if re.search(arguments.match, case.name)]
    faults = [outcome for outcome in outcomes if outcome.verdict in ("wrong", "broke")]
    for outcome in faults:
        print(f"{outcome.verdict}: {outcome.name}: {outcome.detail}")
    single = [outcome for outcome in outcomes if not is_expanded(outcome.name)]
    if arguments.refusals:
        reasons = Counter(outcome.detail for outcome in single if outcome.verdict == "refused")
        for reason, count in reasons.most_common():
            print(f"{count:4} {reason}")
    expanded = [outcome for outcome in outcomes if is_expanded(outcome.name)]
    for cause, count in Counter(o.detail for o in expanded if o.verdict == "explained").items():
        print(f"explained: {count} expanded: {cause}")
    for title, group in (("single ops", single), ("expanded functions", expanded)):
        counts = Counter(outcome.verdict for outcome in group)
        tally = ", ".join(f"{counts[v]} {v}" for v in VERDICTS)
        print(f"{title}: {len(group)} cases: {tally}")
    print(f"op types that pass: {len({o.op_type for o in single if o.verdict == 'pass'})}")
    return 1 if faults or not outcomes else 0


if __name__ == "__main__":
    sys.exit(main())
