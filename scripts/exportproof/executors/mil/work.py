"""How much arithmetic an op does."""

import math
from collections.abc import Mapping

from coremltools.converters.mil.mil import Operation

from exportproof.executors.mil.values import Value


def multiply_adds(op: Operation, given: Mapping[str, Value], result: Value) -> int:
    match op.op_type:
        case "linear" | "conv":
            return int(result.numel() * given["weight"][0].numel())
        case "conv_transpose":
            return int(given["x"].numel() * given["weight"][0].numel())
        case "matmul":
            transposed = given["x"].ndim > 1 and bool(given.get("transpose_x", False))
            return int(result.numel() * given["x"].shape[-2 if transposed else -1])
        case "scaled_dot_product_attention":
            return int((given["query"].numel() + result.numel()) * given["key"].shape[-2])
        case "einsum":
            operands = given["equation"].partition("->")[0].split(",")
            shapes = zip(operands, given["values"], strict=True)
            return math.prod(
                {a: n for axes, v in shapes for a, n in zip(axes, v.shape, strict=False)}.values()
            )
        case "lstm" | "gru" | "rnn":
            weights = sum(v.numel() for name, v in given.items() if name.startswith("weight"))
            return int(math.prod(given["x"].shape[:2]) * weights)
    return 0
