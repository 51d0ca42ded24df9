"""What coremltools makes of torch's layers and functions must give torch's answers in FP32."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from exportproof.executors.mil import MilExecutor
from exportproof.formats.coreml.export import export
from exportproof.records.artifacts import ExportOptions
from exportproof.signature import Axis
from tests.formats.architectures import noise
from tests.formats.modules import as_declared, exportable, reference


class Each(nn.Module):
    """Applies every part to the one input, so that one conversion tries them all."""

    def __init__(self, parts):
        super().__init__()
        self.parts = parts
        self.layers = nn.ModuleList(part for part in parts.values() if isinstance(part, nn.Module))

    def forward(self, x):
        results = {name: part(x) for name, part in self.parts.items()}
        return {f"y_{name}": y[0] if isinstance(y, tuple) else y for name, y in results.items()}


def sequences():
    return (2, 6, 10), {
        "lstm": nn.LSTM(10, 4, num_layers=2, bidirectional=True),
        "gru": nn.GRU(10, 4, bidirectional=True, batch_first=True),
        "rnn": nn.RNN(10, 4, nonlinearity="relu"),
        "dilated": nn.Conv1d(6, 4, 3, dilation=2, padding=2, padding_mode="reflect"),
        "same": nn.Conv1d(6, 6, 4, padding="same", groups=3),
        "widen": nn.ConvTranspose1d(6, 4, 8, stride=4, padding=2),
        "widen_odd": nn.ConvTranspose1d(6, 4, 3, stride=2, padding=1, output_padding=1, groups=2),
        "widen_far": nn.ConvTranspose1d(6, 4, 3, stride=3, padding=1, output_padding=2),
        "batch_norm": nn.BatchNorm1d(6),
        "instance_norm": nn.InstanceNorm1d(6, affine=True),
        "response_norm": nn.LocalResponseNorm(3, alpha=0.5),
        "linear_up": nn.Upsample(scale_factor=3, mode="linear"),
        "nearest_up": nn.Upsample(scale_factor=2),
        "average": nn.AvgPool1d(3, 2, 1, ceil_mode=True),
        "prelu": nn.PReLU(6),
        "glu": nn.GLU(),
    }


def images():
    def warp(mode, padding, corners):
        return lambda x: F.grid_sample(x, x[..., :2], mode, padding, corners)

    return (2, 4, 6, 8), {
        "strided": nn.Conv2d(4, 8, (3, 2), (2, 1), (1, 0), groups=2),
        "widen": nn.ConvTranspose2d(4, 2, 3, (2, 1), 1, (1, 0), dilation=2),
        "volume": lambda x: F.conv3d(x[:, None], torch.arange(8.0).reshape(1, 1, 2, 2, 2)),
        "group_norm": nn.GroupNorm(2, 4),
        "layer_norm": nn.LayerNorm((6, 8)),
        "largest": nn.MaxPool2d(3, 2, 1, ceil_mode=True),
        "average": nn.AvgPool2d(3, 2, 1, count_include_pad=False),
        "average_ceil": nn.AvgPool2d(3, 2, 1, ceil_mode=True),
        "adaptive": nn.AdaptiveAvgPool2d((3, 4)),
        "shuffle": nn.PixelShuffle(2),
        "unshuffle": nn.PixelUnshuffle(2),
        "nearest": nn.Upsample((9, 11)),
        "bilinear": nn.Upsample((9, 5), mode="bilinear"),
        "corners": nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True),
        "replicate": nn.ReplicationPad2d((1, 2, 0, 3)),
        "unfold": nn.Unfold(2, stride=2),
        "warp_zeros": warp("bilinear", "zeros", False),
        "warp_border": warp("nearest", "border", True),
        "warp_reflect": warp("bilinear", "reflection", True),
        "warp_mirror": warp("bilinear", "reflection", False),
    }


def functions():
    def assign(x):
        x = x.clone()
        x[:, 1:3] = x[:, :2] * 2
        return x

    def whole(x):
        return (x * 5).long()

    return (3, 4, 6), {
        "assign": assign,
        "backwards": lambda x: x.flip(1, 2).roll(2, -1)[:, ::2, 1:-1],
        "causal": lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
        "einsum": lambda x: torch.einsum("bij,bkj->bik", x, x),
        "cumsum": lambda x: x.cumsum(1).tril(1),
        "sorted": lambda x: x.gather(1, x.argsort(1)) + x.topk(1).values,
        "indexed": lambda x: x[torch.tensor([0, -1]), torch.tensor([3, 1])],
        "scattered": lambda x: x.scatter_add(2, (x > 0).long(), x),
        "one_hot": lambda x: F.one_hot(x.argmax(-1), 6).float(),
        "remainder": lambda x: whole(x) % 3 + x % 0.7,
        "quotient": lambda x: whole(x) // 3,
        "masked": lambda x: x.masked_fill((x > 0) & (x < 1), -4).log_softmax(-1),
        "moments": lambda x: x.var(-1) + x.logsumexp(-1) + x.norm(dim=-1),
        "repeated": lambda x: x.repeat_interleave(2, 1).repeat(1, 1, 2),
        "angles": lambda x: torch.atan2(x, x.cos()) + F.mish(x) + F.hardswish(x) + F.selu(x),
        "spectrum": lambda x: torch.fft.irfft(torch.fft.rfft(x)) + torch.fft.fft(x).imag,
    }


def assert_same_as_torch(model, package, inputs, atol=2e-5):
    executor = MilExecutor.load(package)
    outputs = executor.run(as_declared(inputs, executor.interface.signature))
    for name, expected in reference(model.module, inputs).items():
        assert outputs[name].shape == expected.shape, name
        np.testing.assert_allclose(outputs[name], expected, 1e-5, atol, False, err_msg=name)
    return executor


@pytest.mark.parametrize("group", [sequences, images, functions])
def test_converted_layers_match_torch(group, tmp_path):
    torch.manual_seed(0)
    shape, parts = group()
    model = exportable(Each(parts), {"x": noise(*shape)})
    assert_same_as_torch(model, export(model, ExportOptions(), tmp_path), {"x": -noise(*shape)})


def test_a_dynamic_package_matches_torch_at_other_sizes(tmp_path):
    torch.manual_seed(0)
    parts = {name: sequences()[1][name] for name in ("widen", "dilated", "nearest_up", "average")}
    parts["positions"] = lambda x: x.flatten(1)[:, 1:] + torch.arange(1, 6 * x.shape[2])
    axes = (Axis("batch", 1, 4), 6, Axis("time", 4, 32))
    model = exportable(Each(parts), {"x": noise(2, 6, 10)}, axes)
    package = export(model, ExportOptions(), tmp_path)
    for shape in ((1, 6, 4), (3, 6, 17)):
        assert_same_as_torch(model, package, {"x": noise(*shape)})


@pytest.mark.parametrize(
    ("precision", "op", "atol"),
    [
        ("int8", "constexpr_affine_dequantize", 0.02),
        ("int4", "constexpr_blockwise_shift_scale", 0.2),
        ("palette6", "constexpr_lut_to_dense", 0.05),
    ],
)
def test_compressed_weights_decode_to_near_the_source(precision, op, atol, tmp_path):
    torch.manual_seed(0)
    model = exportable(Each({"linear": nn.Linear(64, 64)}), {"x": noise(2, 64)})
    package = export(model, ExportOptions(precision), tmp_path)
    assert op in assert_same_as_torch(model, package, model.example, atol).op_types()
