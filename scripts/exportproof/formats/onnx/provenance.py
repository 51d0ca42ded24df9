"""What our exports record of their origin. Reading it needs no torch."""

import msgspec
import onnx

MODULE_KEY = "exportproof.module"  # on a node
NOTE_KEY = "exportproof.note"  # on the model
FROZEN_KEY = "exportproof.frozen"  # on the model, as JSON: see `frozen_axes`


def source_module(node: onnx.NodeProto) -> str | None:
    """The dotted path of the module that made a node: "" for the root, None where unknown."""
    return next((entry.value for entry in node.metadata_props if entry.key == MODULE_KEY), None)


def frozen_axes(model: onnx.ModelProto) -> dict[str, tuple[int, ...]]:
    """By input, the axes that were to vary and that the exporter fixed."""
    stored = next((entry.value for entry in model.metadata_props if entry.key == FROZEN_KEY), "{}")
    try:
        return msgspec.json.decode(stored, type=dict[str, tuple[int, ...]])
    except msgspec.DecodeError:  # the graph is none the worse for it
        return {}
