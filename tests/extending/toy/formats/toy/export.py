"""Export a module to `model.toy`. A size that its Python code reads becomes a constant."""

import dataclasses
import json
from pathlib import Path

import torch
from torch.overrides import TorchFunctionMode, resolve_name

from exportproof.errors import ExportproofError
from exportproof.formats.protocol import Exportable
from exportproof.records.artifacts import ExportOptions

WEIGHT_TYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


class Recorder(TorchFunctionMode):
    """Numbers the values: first the inputs, and then the result of each call."""

    def __init__(self, inputs, weight_type):
        self.values, self.calls, self.weight_type = list(inputs), [], weight_type

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            named = {name: self.encode(value) for name, value in (kwargs or {}).items()}
            self.calls.append([resolve_name(function), self.encode(args), named])
            self.values.append(result)
        return result

    def encode(self, value):
        if isinstance(value, tuple | list):
            return [self.encode(part) for part in value]
        if not isinstance(value, torch.Tensor):
            return "..." if value is ... else value
        for number, known in enumerate(self.values):
            if known is value:
                return {"value": number}
        return {"weight": value.to(self.weight_type).tolist()}


def export(model: Exportable, options: ExportOptions, folder: Path) -> Path:
    if options.precision not in WEIGHT_TYPES:
        raise ExportproofError(f"A toy has no precision {options.precision}. Use fp32 or bf16.")
    model.require_distinct_names()
    module, inputs = model.positional(), model.tensors()
    with torch.no_grad(), Recorder(inputs, WEIGHT_TYPES[options.precision]) as recorder:
        results = module(*inputs)
    program = {
        "precision": options.precision,
        "inputs": [dataclasses.asdict(declared) for declared in model.signature],
        "calls": recorder.calls,
        "outputs": dict(zip(model.outputs, recorder.encode(results), strict=True)),
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.toy").write_text(json.dumps(program))
    return folder / "model.toy"
