"""A model's 16-bit and quantised linear layers, multiplied in FP32 and then rounded to its type.

On a CPU, MLX gives only FP32 products to BLAS, and its own loops are too slow for a real model.
"""

from typing import Any

import mlx.core as mx
from mlx import nn

# The method that multiplies. A subclass may do more in it, so only these very types are changed.
PRODUCTS: dict[type, str] = {
    nn.Linear: "__call__",
    nn.QuantizedLinear: "__call__",
    nn.Embedding: "as_linear",
    nn.QuantizedEmbedding: "as_linear",
}


def widen_products(model: nn.Module) -> bool:
    """Whether it had any to change. Its layers keep their weights, for code that reads those."""
    layers = [m for m in model.modules() if type(m) in PRODUCTS and m.weight.dtype != mx.float32]
    for layer in layers:
        weight = layer.weight
        if "scales" in layer:
            packing = (layer.group_size, layer.bits, layer.mode)
            weight = mx.dequantize(weight, layer.scales, layer.get("biases"), *packing)
        # These stay lazy, so an embedding that is only looked up in costs nothing.
        layer._wide = mx.contiguous(weight.T.astype(mx.float32))
        layer._narrow = weight.dtype
        layer.__class__ = WIDENED[type(layer)]
    return bool(layers)


def _product(layer: Any, x: mx.array) -> mx.array:
    y = (x.astype(mx.float32) @ layer._wide).astype(mx.result_type(x, layer._narrow))
    return y + layer.bias if "bias" in layer else y


WIDENED = {kind: type(kind.__name__, (kind,), {name: _product}) for kind, name in PRODUCTS.items()}
