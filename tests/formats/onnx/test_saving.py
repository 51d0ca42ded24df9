import numpy as np
import onnx
import onnx_ir as ir
import pytest

from exportproof.formats.onnx.saving import save

WEIGHTS = {
    "scalar": np.array(2.5, np.float32),
    "empty": np.zeros((0, 3), np.int64),
    "flags": np.array([True, False]),
    "transposed": np.arange(6, dtype=np.float16).reshape(2, 3).T,
    "transposed-fp32": np.arange(6, dtype=np.float32).reshape(2, 3).T,
    # On either side of the sizes at which a length takes another byte.
    **{f"bytes-{size}": np.arange(size).astype(np.int8) for size in (127, 128, 16383, 16384)},
    "größe": np.ones((700, 800), np.float32),
}


@pytest.fixture
def model():
    values = [ir.val(name, const_value=ir.tensor(a, name=name)) for name, a in WEIGHTS.items()]
    values.append(ir.val("words", const_value=ir.StringTensor([b"a"], shape=ir.Shape([1]))))
    nodes = [ir.node("Identity", [value]) for value in values]
    outputs = [node.outputs[0] for node in nodes]
    graph = ir.Graph([], outputs, nodes=nodes, initializers=values, opset_imports={"": 20})
    return ir.Model(graph, ir_version=10, metadata_props={"note": "kept"})


def test_the_file_holds_what_onnxs_own_writer_would_write(model, tmp_path):
    written, expected = onnx.load(save(model, tmp_path / "model.onnx")), ir.to_proto(model)
    for proto in (written, expected):
        proto.graph.initializer.sort(key=lambda tensor: tensor.name)
        proto.graph.ClearField("value_info")  # of the weights, whose types it only repeats
    assert written == expected
    assert len(written.graph.initializer) == len(WEIGHTS) + 1
