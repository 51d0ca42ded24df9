"""Tiny reproductions of public bug reports about porting PyTorch models, with healthy controls.

Each entry names the report that it comes from. It has `make_NAME()`, the source; `NAME_inputs()`,
its cases, of which the first is the exporter's example; and `write_NAME(folder)` where a port is
made elsewhere. `ENTRIES` gives each artifact's config, and what is right for it: the `verdicts`
and, where they apply, the `culprit`, the `fidelity`, and words of which it `mentions` one.
"""

import math
import warnings

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

D = 16
BATCH_TIME = {0: "batch", 1: "time"}
ONNX = {"format": "onnx"}
ONNX_DYNAMIC = {"format": "onnx", "dynamic": True}
COREML = {"format": "coreml", "precision": "fp32"}
ENTRIES = {}


def _build(cls, *args, seed=0):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return cls(*args).eval()


def _noise(seed, *shape, scale=1.0):
    return (np.random.default_rng(seed).standard_normal(shape) * scale).astype(np.float32)


def _tokens(seed, *shape):
    return np.random.default_rng(seed).integers(1, 32, shape)


def _first(cases):
    return next(iter(cases.values()))


def _trace(module, feed, path, axes=None, outputs=("output",)):
    """Export with the TorchScript exporter, declaring `axes` dynamic on every input."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            tuple(torch.tensor(v) for v in feed.values()),
            str(path),
            dynamo=False,
            opset_version=17,
            input_names=list(feed),
            output_names=list(outputs),
            dynamic_axes=dict.fromkeys(feed, axes) if axes else None,
        )


def _mlx_weights(module):
    import mlx.core as mx

    return {name: mx.array(value.numpy()) for name, value in module.state_dict().items()}


def _row(artifact, *verdicts, **more):
    """An artifact's config, and what is right for it."""
    return artifact, {"verdicts": list(verdicts), **more}


# ---- remainder_one: https://github.com/apple/coremltools/issues/2836
# coremltools 9.0 drops a floor division by 1 as a no-op, so x % 1 becomes x - x.
class Turns(nn.Module):
    def forward(self, pitch):
        return (pitch / 8000) % 1


class Oscillator(nn.Module):
    def __init__(self):
        super().__init__()
        self.turns, self.mix = Turns(), nn.Linear(4, 2)

    def forward(self, pitch):
        return self.mix(torch.sin(2 * math.pi * self.turns(pitch).cumsum(1)))


def make_remainder_one():
    return _build(Oscillator)


def remainder_one_inputs():
    return {f"voice{i}": {"pitch": 200 + _noise(i, 1, 24, 4, scale=30)} for i in (1, 2)}


ENTRIES["remainder_one"] = {
    "onnx": _row(ONNX, "pass"),
    "coreml": _row(COREML, "fail", culprit="turns"),
}


# ---- pool_divisor: https://github.com/pytorch/pytorch/issues/105349
# The old exporter refused divisor_override. The dynamo exporter ignores it, and coremltools
# refuses it.
class SumPooled(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Conv2d(3, 8, 3), nn.Conv2d(8, 4, 1)
        self.pool = nn.AvgPool2d(3, 2, divisor_override=8)

    def forward(self, x):
        return self.head(self.pool(self.stem(x).relu()))


def make_pool_divisor():
    return _build(SumPooled)


def pool_divisor_inputs():
    return {f"picture{i}": {"x": _noise(i, 1, 3, 13, 13)} for i in (1, 2)}


ENTRIES["pool_divisor"] = {
    "onnx": _row(ONNX, "fail", culprit="pool"),
    "coreml": _row(COREML, "error", mentions=["divisor_override"]),
}


# ---- view_write: https://github.com/pytorch/pytorch/issues/95050
# A trace loses an in-place write that goes through a view.
class BlankOdd(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("odd", torch.tensor([False, True]))

    def forward(self, h):
        h = h * 2
        h.view(-1, 2).masked_fill_(self.odd, 0.0)
        return h


class Blanked(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.blank, self.head = nn.Linear(D, D), BlankOdd(), nn.Linear(D, 8)

    def forward(self, x):
        return self.head(self.blank(self.up(x)))


def make_view_write():
    return _build(Blanked)


def view_write_inputs():
    return {f"rows{i}": {"x": _noise(i, 2, D)} for i in (1, 2)}


def write_view_write(folder):
    _trace(make_view_write(), _first(view_write_inputs()), folder / "port.onnx")


ENTRIES["view_write"] = {
    "port": _row({"path": "port.onnx"}, "fail", culprit="blank"),
    "onnx": _row(ONNX, "pass"),
    "coreml": _row(COREML, "fail", culprit="blank"),
}


# ---- frozen_duration: https://github.com/idiap/coqui-ai-TTS/issues/315
# The number of output frames is computed from the data, and a trace keeps the example's.
class Stretch(nn.Module):
    def forward(self, hidden, lengths):
        ends = lengths.cumsum(1)
        frames = torch.arange(int(ends.max()))[None, :, None]
        inside = (frames < ends[:, None, :]) & (frames >= (ends - lengths)[:, None, :])
        return inside.float() @ hidden


class Speaker(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.stretch, self.head = nn.Embedding(32, D), Stretch(), nn.Linear(D, 4)
        self.register_buffer("lengths", torch.randint(1, 6, (32,)))

    def forward(self, ids):
        return self.head(self.stretch(self.embed(ids), self.lengths[ids]))


def make_frozen_duration():
    return _build(Speaker)


def frozen_duration_inputs():
    return {"dummy": {"ids": _tokens(1, 1, 8)}}  # the probes must find it


def write_frozen_duration(folder):
    _trace(
        make_frozen_duration(), _first(frozen_duration_inputs()), folder / "port.onnx", BATCH_TIME
    )


ENTRIES["frozen_duration"] = {
    "port": _row({"path": "port.onnx"}, "fail", mentions=["shape"]),
    "coreml": _row(COREML, "fail", "error"),
}


# ---- crash_on_empty: https://github.com/pytorch/vision/issues/2251
# Every case has detections. The trace loses the early return, so the port raises when there are
# none.
class RelativeDetector(nn.Module):
    def __init__(self):
        super().__init__()
        self.score, self.box = nn.Linear(D, 1, bias=False), nn.Linear(D, 4)

    def forward(self, anchors):
        scores = self.score(anchors)[:, 0].sigmoid()
        boxes, scores = self.box(anchors)[scores > 0.6], scores[scores > 0.6]
        if len(boxes) == 0:
            return boxes
        return boxes - boxes[scores.argmax()]


def make_crash_on_empty():
    return _build(RelativeDetector)


def crash_on_empty_inputs():
    return {f"street{i}": {"anchors": _noise(i, 40, D)} for i in (1, 2)}


def write_crash_on_empty(folder):
    _trace(make_crash_on_empty(), _first(crash_on_empty_inputs()), folder / "port.onnx")


ENTRIES["crash_on_empty"] = {"port": _row({"path": "port.onnx"}, "fail", "error")}


# ---- inf_logits: ContrastiveEmbed in groundingdino/models/GroundingDINO/utils.py of
# https://github.com/IDEA-Research/GroundingDINO, which people export in its issue 156.
# The source itself gives -inf for the words that are padding. The wrong port has a weight 10% off.
class Grounder(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.words = nn.Linear(D, D), nn.Embedding(32, D)

    def forward(self, regions, ids, mask):
        scores = self.query(regions) @ self.words(ids).transpose(1, 2)
        return scores.masked_fill(mask[:, None, :] == 0, -math.inf)


def make_inf_logits():
    return _build(Grounder)


def inf_logits_inputs():
    return {
        f"words{n}": {
            "regions": _noise(n, 1, 5, D),
            "ids": _tokens(n, 1, 8),
            "mask": (np.arange(8)[None] < n).astype(np.int64),
        }
        for n in (6, 3)
    }


def write_inf_logits(folder):
    wrong = make_inf_logits()
    wrong.query.weight.data *= 1.1
    _trace(wrong, _first(inf_logits_inputs()), folder / "port.onnx")


ENTRIES["inf_logits"] = {
    "onnx": _row(ONNX, "pass"),
    "port": _row({"path": "port.onnx"}, "fail", culprit="query"),
}


# ---- ok_vae_sample: https://github.com/huggingface/optimum/issues/1383
# The source draws noise, and so does its sound export. No run can give the same numbers.
class SampledEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.moments = nn.Conv2d(3, 8, 3, 2)

    def forward(self, x):
        mean, log_variance = self.moments(x).chunk(2, 1)
        return {
            "mean": mean,
            "latent": mean + (log_variance / 2 - 2).exp() * torch.randn_like(mean),
        }


def make_ok_vae_sample():
    return _build(SampledEncoder)


def ok_vae_sample_inputs():
    return {f"picture{i}": {"x": _noise(i, 1, 3, 9, 9)} for i in (1, 2)}


ENTRIES["ok_vae_sample"] = {"onnx": _row(ONNX, "pass", "unchecked", mentions=["random"])}


# ---- ok_tied_detections: https://github.com/roboflow/inference/pull/2685
# Sure detections all score exactly 1, and topk orders equal scores as it likes. The sets are the
# same.
class TopBoxes(nn.Module):
    def __init__(self):
        super().__init__()
        self.score, self.box = nn.Linear(D, 1, bias=False), nn.Linear(D, 4)

    def forward(self, queries):
        scores, best = (0.5 + 0.6 * self.score(queries)[..., 0]).clamp(0, 1).topk(20)
        return {
            "scores": scores,
            "boxes": self.box(queries).gather(1, best[..., None].expand(-1, -1, 4)),
        }


def make_ok_tied_detections():
    return _build(TopBoxes)


def ok_tied_detections_inputs():
    return {f"picture{i}": {"queries": _noise(i, 1, 60, D)} for i in (1, 2)}


ENTRIES["ok_tied_detections"] = {"onnx": _row(ONNX, "pass")}


# ---- gelu_tanh: https://github.com/Blaizzy/mlx-embeddings/issues/81
# A hand-written MLX port uses the tanh form of GELU where the source has the exact one.
class GeluStack(nn.Module):
    def __init__(self):
        super().__init__()
        self.ups = nn.ModuleList(nn.Linear(32, 64) for _ in range(4))
        self.downs = nn.ModuleList(nn.Linear(64, 32) for _ in range(4))
        for up in self.ups:
            up.weight.data *= 3  # as in a trained model, values reach the bend of the curve

    def forward(self, x):
        for up, down in zip(self.ups, self.downs, strict=True):
            x = x + down(F.gelu(up(F.layer_norm(x, (32,)))))
        return x


def make_gelu_tanh():
    return _build(GeluStack)


def gelu_tanh_inputs():
    return {f"text{i}": {"x": _noise(i, 1, 12, 32)} for i in (1, 2)}


def _gelu_stack_in_mlx(form):
    import mlx.core as mx
    import mlx.nn

    w, gelu = _mlx_weights(make_gelu_tanh()), mlx.nn.GELU(form)

    def run(x):
        x = mx.array(x)
        for i in range(4):
            h = gelu(
                mx.fast.layer_norm(x, None, None, 1e-5) @ w[f"ups.{i}.weight"].T
                + w[f"ups.{i}.bias"]
            )
            x = x + h @ w[f"downs.{i}.weight"].T + w[f"downs.{i}.bias"]
        return np.array(x)

    return run


def load_gelu_tanh(checkpoint):
    return _gelu_stack_in_mlx("precise")


def load_gelu_exact(checkpoint):
    return _gelu_stack_in_mlx("none")


ENTRIES["gelu_tanh"] = {
    "port": _row({"python": "load_gelu_tanh"}, "pass", fidelity="approximate"),
    "sound": _row({"python": "load_gelu_exact"}, "pass", fidelity="exact"),
}


# ---- window_dropped: https://github.com/sgl-project/sglang/pull/30050
# The port attends to all earlier tokens, the source to the last 128. They agree exactly up to
# that length.
class WindowAttention(nn.Module):
    def __init__(self, window):
        super().__init__()
        self.window, self.qkv = window, nn.Linear(D, 3 * D)

    def forward(self, x):
        q, k, v = self.qkv(x).chunk(3, -1)
        steps = torch.arange(x.shape[1])
        back = steps[:, None] - steps
        scores = (q @ k.transpose(1, 2) / D**0.5).masked_fill(
            (back < 0) | (back >= self.window), -1e4
        )
        return scores.softmax(-1) @ v


class Windowed(nn.Module):
    def __init__(self, window=128):
        super().__init__()
        self.embed, self.attn, self.head = (
            nn.Embedding(32, D),
            WindowAttention(window),
            nn.Linear(D, 8),
        )

    def forward(self, ids):
        return self.head(self.attn(self.embed(ids)))


def make_window_dropped():
    return _build(Windowed)


def window_dropped_inputs():
    return {f"prompt{n}": {"ids": _tokens(n, 1, n)} for n in (12, 40)}


def write_window_dropped(folder):
    _trace(
        _build(Windowed, 2**30), _first(window_dropped_inputs()), folder / "port.onnx", BATCH_TIME
    )


ENTRIES["window_dropped"] = {"port": _row({"path": "port.onnx"}, "fail", culprit="attn")}


# ---- image_input: https://github.com/apple/coremltools/issues/953
# Core ML ports that take an image. One has the source's scale and bias, the other was converted
# without.
class PixelClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(392, 10))

    def forward(self, image):
        return self.net(image / 127.5 - 1)


def make_image_input():
    return _build(PixelClassifier)


def image_input_inputs():
    return {
        f"picture{i}": {
            "image": np.random.default_rng(i).integers(0, 256, (1, 3, 16, 16)).astype(np.float32)
        }
        for i in (1, 2)
    }


def write_image_input(folder):
    import coremltools as ct

    traced = torch.jit.trace(make_image_input().net, torch.zeros(1, 3, 16, 16))
    for name, scaling in (("sound", {"scale": 1 / 127.5, "bias": [-1, -1, -1]}), ("port", {})):
        ct.convert(
            traced,
            inputs=[ct.ImageType("image", (1, 3, 16, 16), **scaling)],
            outputs=[ct.TensorType("output")],
            compute_precision=ct.precision.FLOAT32,
            minimum_deployment_target=ct.target.iOS17,
            skip_model_load=True,
        ).save(str(folder / f"{name}.mlpackage"))


ENTRIES["image_input"] = {
    "sound": _row({"path": "sound.mlpackage"}, "pass"),
    "port": _row({"path": "port.mlpackage"}, "fail"),
}


# ---- ok_nhwc_port: https://github.com/ENOT-AutoDL/onnx2torch/issues/213
# A sound port takes its picture with the channels last. Short of a pass, the user needs to be
# told that.
class Tags(nn.Module):
    def __init__(self, channels_last=False):
        super().__init__()
        self.order = (0, 3, 1, 2) if channels_last else (0, 1, 2, 3)
        self.stem, self.head = nn.Conv2d(3, 8, 4, 4), nn.Linear(8, 10)

    def forward(self, x):
        return self.head(self.stem(x.permute(self.order)).relu().mean((2, 3)))


def make_ok_nhwc_port():
    return _build(Tags)


def ok_nhwc_port_inputs():
    return {f"picture{i}": {"x": _noise(i, 1, 3, 16, 16)} for i in (1, 2)}


def write_ok_nhwc_port(folder):
    _trace(_build(Tags, True), {"x": _noise(1, 1, 16, 16, 3)}, folder / "port.onnx", {0: "batch"})


ENTRIES["ok_nhwc_port"] = {
    "port": _row(
        {"path": "port.onnx"},
        "pass",
        "error",
        mentions=["NHWC", "channels last", "layout", "axis order"],
    )
}


# ---- ok_complex_stft: https://github.com/pytorch/pytorch/issues/113504
# The source returns a complex spectrum. The dynamo exporter gives it as pairs of real numbers.
class Spectrum(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("window", torch.hann_window(32))

    def forward(self, audio):
        return torch.stft(audio, 32, 8, window=self.window, return_complex=True)


def make_ok_complex_stft():
    return _build(Spectrum)


def ok_complex_stft_inputs():
    return {f"clip{i}": {"audio": _noise(i, 1, 128)} for i in (1, 2)}


ENTRIES["ok_complex_stft"] = {"onnx": _row(ONNX, "pass")}
