"""A small streaming codec in four graphs, laid out as users have theirs."""

import json

import numpy as np
from onnx import TensorProto, helper

from tests.project import ROOT
from tests.timing.graphs import save, weights

EXAMPLE = ROOT / "config/examples/streaming-codec.yaml"
META = {
    "chunk": 10,
    "downsample_factor": 2,
    "wavlm_hop": 320,
    "ssl_sample_rate": 16000,
    "ssl_in_16k": 7680,
    "enc_tokens": 12,
    "dec_tokens": 14,
    "name": "codec",
}
WIDTH, FLOAT, node = 32, TensorProto.FLOAT, helper.make_node


def build(folder, quantised=("ssl",)):
    """Three graphs call their axis "T", and each means another length by it."""
    save(
        folder / "ssl.onnx",
        [
            node("Reshape", ["audio", "frame_shape"], ["frames"]),
            node("MatMul", ["frames", "w"], ["features"]),
        ],
        {"audio": (FLOAT, ["batch", "T"])},
        {"frame_shape": np.array([-1, 320]), "w": weights(320, WIDTH)},
    )
    save(
        folder / "encode.onnx",
        [
            node("Sub", ["local", "mean"], ["centred"]),
            node("Div", ["centred", "std"], ["scaled"]),
            node("MatMul", ["scaled", "w"], ["latents"]),
            node("Reshape", ["latents", "pairs"], ["paired"]),
            node("ReduceMean", ["paired", "second"], ["pooled"], keepdims=0),
            node("ArgMax", ["pooled"], ["tokens"], axis=1, keepdims=0),
        ],
        {"local": (FLOAT, ["T", WIDTH]), "mean": (FLOAT, [WIDTH]), "std": (FLOAT, [WIDTH])},
        {"w": weights(WIDTH, 8), "pairs": np.array([-1, 2, 8]), "second": np.array([1])},
    )
    decoder(folder / "decode.onnx")
    save(
        folder / "global.onnx",
        [node("MatMul", ["features", "w"], ["voice"])],
        {"features": (FLOAT, [None, WIDTH])},
        {"w": weights(WIDTH, 8)},
    )
    for name in quantised:
        from onnxruntime.quantization import quantize_dynamic

        quantize_dynamic(folder / f"{name}.onnx", folder / f"{name}_quant.onnx", reduce_range=True)
    (folder / "meta.json").write_text(json.dumps(META))


def decoder(path, first_token=0):
    """With a `first_token` beyond its table, it loads and then breaks on every call."""
    save(
        path,
        [
            node("Add", ["indices", "first"], ["ids"]),
            node("Gather", ["table", "ids"], ["embedded"]),
            node("MatMul", ["embedded", "w"], ["wave"]),
        ],
        {"indices": (TensorProto.INT64, ["T"])},
        {"first": np.array(first_token), "table": weights(8, WIDTH), "w": weights(WIDTH, 640)},
    )
