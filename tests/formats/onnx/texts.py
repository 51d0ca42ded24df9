"""ONNX files written from ONNX's own text syntax."""

import onnx


def write(folder, graph, opset=18, functions=""):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
    path = folder / "port.onnx"
    onnx.save(onnx.parser.parse_model(f"{header}\n{graph}\n{functions}"), path)
    return path
