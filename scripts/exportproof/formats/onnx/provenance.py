"""What our exports record of their origin. Reading it needs no torch."""

import onnx

MODULE_KEY = "exportproof.module"  # on a node
NOTE_KEY = "exportproof.note"  # on the model


def source_module(node: onnx.NodeProto) -> str | None:
    """The dotted path of the module that made a node: "" for the root, None where unknown."""
    return next((entry.value for entry in node.metadata_props if entry.key == MODULE_KEY), None)
