from functools import cache

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from exportproof.errors import ExportproofError
from exportproof.formats.onnx.export import captured, write
from exportproof.formats.onnx.provenance import source_module
from exportproof.records.artifacts import ExportOptions, Selector
from tests.formats.modules import exportable, reference, run

IDS = {"ids": np.arange(12).reshape(2, 6)}


class Tied(nn.Module):
    """No width is a multiple of 32, and they make three, two and one blocks."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(300, 70), nn.Linear(70, 300, bias=False)
        self.mlp = nn.Sequential(nn.Linear(70, 50), nn.Linear(50, 7), nn.Linear(7, 70))
        self.head.weight = self.embed.weight
        # Weights that four bits hold exactly, so that any slip in their packing shows.
        for layer in (*self.mlp, self.head):
            levels = torch.randint(0, 16, layer.weight.shape)
            levels[:, 0::32], levels[:, 1::32] = 0, 15
            zeros = torch.randint(0, 16, (len(levels), 3)).repeat_interleave(32, 1)
            layer.weight.data = (levels - zeros[:, : levels.shape[1]]) / 64
        self.mlp[0].weight.data[3] = 0

    def forward(self, ids):
        return self.head(self.mlp(self.embed(ids).flatten(0, 1)).tanh()[None])


@cache
def tied():
    torch.manual_seed(0)
    model = exportable(Tied(), IDS)
    return model, captured(model)


def lowered(folder, precision, *selectors):
    model, graph = tied()
    return write(graph.clone(), model, ExportOptions(precision, selectors), folder)


def modules_of(path, op_type):
    return [source_module(n) for n in onnx.load(path).graph.node if n.op_type == op_type]


def fp32_matrices(path):
    stored = onnx.load(path).graph.initializer
    shapes = [sorted(t.dims) for t in stored if t.data_type == onnx.TensorProto.FLOAT]
    return sorted(shape for shape in shapes if len(shape) == 2 and shape[0] > 3)  # no scales


def test_int4_keeps_modules_and_a_tied_embedding_reads_its_heads_blocks(tmp_path):
    path = lowered(tmp_path, "int4")
    onnx.checker.check_model(path, full_check=True)
    assert modules_of(path, "MatMulNBits") == ["mlp.0", "mlp.1", "mlp.2", "head", "head"]
    assert modules_of(path, "GatherBlockQuantized") == ["embed", "embed"]
    stored = onnx.load(path).graph.initializer
    assert [t.dims for t in stored if len(t.raw_data) > 300 * 70 / 2] == [[300, 3, 16]] * 2


def test_int4_is_exact_on_weights_that_fit_it_though_blocks_do_not_divide_them(tmp_path):
    path = lowered(tmp_path, "int4")
    expected = reference(tied()[0].module, IDS)["output"]
    np.testing.assert_allclose(run(path, IDS)["output"], expected, atol=1e-4)


def test_a_tied_table_is_about_as_exact_as_eight_bits(tmp_path):
    torch.manual_seed(0)
    module = Tied()
    module.mlp = nn.Identity()
    nn.init.normal_(module.embed.weight)
    model = exportable(module, IDS)
    path = write(captured(model), model, ExportOptions("int4"), tmp_path)
    expected = reference(module, IDS)["output"]
    # Four bits are off by about 8%, and each four more by a sixteenth of that.
    assert np.std(run(path, IDS)["output"] - expected) < 0.02 * np.std(expected)


@pytest.mark.parametrize("precision", ["fp16", "int8", "int4"])
@pytest.mark.parametrize(
    ("selector", "kept"),
    [
        (Selector("*.1"), [[7, 50]]),
        (Selector(op=("MatMul",)), [[70, 300]]),
        (Selector("mlp", except_op=("Tanh",)), [[7, 50], [7, 70], [50, 70]]),
    ],
)
def test_selected_layers_keep_their_fp32_weights(tmp_path, precision, selector, kept):
    path = lowered(tmp_path, precision, selector)
    assert fp32_matrices(path) == kept
    assert np.isfinite(run(path, IDS)["output"]).all()


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_a_tied_weight_that_is_kept_is_stored_once(tmp_path, precision):
    stored = onnx.load(lowered(tmp_path, precision, Selector("embed"))).graph.initializer
    assert [t.data_type for t in stored if 300 in t.dims] == [onnx.TensorProto.FLOAT]


@pytest.mark.parametrize(
    ("selector", "message"),
    [
        (Selector("haed"), 'no module called "haed" has any. Did you mean "head"'),
        (Selector("mlp", ("linear",)), '"mlp" has these ops: Gemm'),
        (Selector("*"), "no linear layer outside keep_fp32"),
    ],
)
def test_a_selector_that_picks_nothing_or_everything_is_refused(tmp_path, selector, message):
    with pytest.raises(ExportproofError, match=message):
        lowered(tmp_path, "int4", selector)
