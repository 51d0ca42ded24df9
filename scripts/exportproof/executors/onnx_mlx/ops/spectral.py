"""Fourier transforms and their windows. ONNX keeps real and imaginary parts in a last axis."""

import math
from collections.abc import Sequence

import mlx.core as mx

from exportproof.executors.onnx_mlx.ops.table import Flag, op, rounds_once
from exportproof.executors.onnx_mlx.ops.windows import Window
from exportproof.executors.onnx_mlx.refusals import Unsupported
from exportproof.executors.onnx_mlx.tensors import Tensor, axis_of, number


def _joined(parts: Tensor) -> Tensor:
    if parts.dtype == mx.float64:
        raise Unsupported("type double")  # MLX has no complex128
    if parts.shape[-1] not in (1, 2):
        raise ValueError(f"its last axis has {parts.shape[-1]} parts, not 1 or 2")
    return parts[..., 0] if parts.shape[-1] == 1 else parts[..., 0] + 1j * parts[..., 1]


@op("DFT")
@rounds_once
def dft(
    input: Tensor,
    dft_length: Tensor | None = None,
    axis: Tensor | int | None = None,
    *,
    inverse: Flag = 0,
    onesided: Flag = 0,
    opset: int,
) -> Tensor:
    default_axis = -2 if opset >= 20 else 1
    along = axis_of(default_axis if axis is None else number(axis), input.ndim)
    signal, length = _joined(input), None if dft_length is None else number(dft_length)
    if inverse and onesided:
        return mx.fft.irfft(signal, length, along)[..., None]
    if onesided and input.shape[-1] == 2:
        raise Unsupported("onesided=1 on a complex signal")
    if inverse or input.shape[-1] == 2:
        spectrum = (mx.fft.ifft if inverse else mx.fft.fft)(signal, length, along)
    else:
        spectrum = mx.fft.rfft(signal, length, along)
        if not onesided:  # mirroring is half the work, and keeps the symmetry exact
            bins = mx.arange(((length or signal.shape[along]) - 1) // 2, 0, -1)
            spectrum = mx.concatenate([spectrum, mx.conj(mx.take(spectrum, bins, along))], along)
    return mx.stack([mx.real(spectrum), mx.imag(spectrum)], -1)


@op("STFT")
@rounds_once
def stft(
    signal: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: Flag = 1,
) -> Tensor:
    if signal.ndim == 2:  # torch's exporters leave out the axis of parts
        signal = signal[..., None]
    if frame_length is not None:
        length = number(frame_length)
    else:
        length = signal.shape[1] if window is None else window.size
    framing = Window.over(signal.shape[1:2], [length], "NOTSET", None, None, [number(frame_step)])
    frames = framing.patches(signal.swapaxes(1, 2)).transpose(0, 3, 2, 1)
    return dft(frames if window is None else frames * window[:, None], onesided=onesided, opset=20)


def _cosines(size: Tensor, weights: Sequence[float], periodic: int, dtype: mx.Dtype) -> Tensor:
    count = number(size)
    angles = mx.arange(count) * (2 * math.pi / max(count if periodic else count - 1, 1))
    terms = [weight * mx.cos(k * angles) for k, weight in enumerate(weights)]
    return mx.stack(terms).sum(0).astype(dtype)


@op("HannWindow")
def hann(size: Tensor, *, output_datatype: mx.Dtype = mx.float32, periodic: Flag = 1) -> Tensor:
    return _cosines(size, (0.5, -0.5), periodic, output_datatype)


@op("HammingWindow")
def hamming(
    size: Tensor,
    *,
    alpha: float = 0.54,
    beta: float = 0.46,
    output_datatype: mx.Dtype = mx.float32,
    periodic: Flag = 1,
    opset: int,
) -> Tensor:
    weights = (alpha, -beta) if opset >= 29 else (25 / 46, -21 / 46)
    return _cosines(size, weights, periodic, output_datatype)


@op("BlackmanWindow")
def blackman(size: Tensor, *, output_datatype: mx.Dtype = mx.float32, periodic: Flag = 1) -> Tensor:
    return _cosines(size, (0.42, -0.5, 0.08), periodic, output_datatype)
