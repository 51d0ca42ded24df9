"""The inputs that our ONNX exports declare."""

from exportproof.formats.protocol import Exportable
from exportproof.signature import Axis, Input, Signature


def declared(model: Exportable) -> Signature:
    """An ONNX axis has a name, and no limits."""

    def unbounded(wanted: Input) -> Input:
        axes = {index: Axis(name) for index, name in dynamic_axes(wanted).items()}
        shape = dict(enumerate(model.example[wanted.name].shape)) | axes
        return Input(wanted.name, wanted.dtype, tuple(shape.values()))

    return tuple(map(unbounded, model.signature))


def dynamic_axes(wanted: Input) -> dict[int, str]:
    return {
        index: axis.name or f"{wanted.name}_{index}"
        for index, axis in enumerate(wanted.shape or ())
        if isinstance(axis, Axis)
    }
