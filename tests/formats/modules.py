"""Small modules to export, and the means to compare an export with its source."""

import numpy as np
import torch
from torch import nn

from exportproof import parts, registry
from exportproof.formats.protocol import Exportable
from exportproof.records.artifacts import ExportOptions
from exportproof.records.runs import BackendOptions, Port
from exportproof.signature import Axis, Input
from exportproof.sources.calling import named_outputs, to_arrays, to_tensors

BATCH_TIME = (Axis("batch", 1, 4), Axis("time", 1, 64))


def reference(module, inputs):
    with torch.no_grad():
        return to_arrays(named_outputs(module(**to_tensors(inputs))))


def exportable(module, example, axes=()):
    """`axes` replace the leading sizes of every input."""
    signature = tuple(
        Input(name, array.dtype.name, (*axes[: array.ndim], *array.shape[len(axes) :]))
        for name, array in example.items()
    )
    return Exportable(module.eval(), example, signature, tuple(reference(module, example)))


def as_declared(inputs, signature):
    """The inputs in the types that an artifact declares, and 0-d ones in its shape."""
    return {
        i.name: inputs[i.name].astype(i.dtype).reshape(inputs[i.name].shape or i.shape)
        for i in signature
    }


def default_precision(name):
    return registry.FORMATS[name].precisions[0]


def export(name, model, folder, precision=None, keep_fp32=()):
    options = ExportOptions(precision or default_precision(name), tuple(keep_fp32))
    return registry.FORMATS[name].part("export").export(model, options, folder)


def inspect(path):
    return registry.FORMATS[registry.format_of(path.name)].part("inspection").inspect(path)


def run(path, inputs):
    """On the runtime that every host has for the file's format."""
    name = registry.format_of(path.name)
    runtime = registry.FORMATS[name].runtime
    backend = parts.module(registry.RUNTIMES[runtime].module)
    session = backend.load(Port(name, "fp32", str(path)), BackendOptions.of(runtime))
    return session.run(as_declared(inputs, inspect(path).inputs))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix, self.norm = nn.Linear(32, 32), nn.LayerNorm(32)

    def forward(self, x):
        return self.norm(x + self.mix(x).tanh())


class Tagger(nn.Module):
    """Its output `embedding` has the name that exporters give to the lookup's result too."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(40, 32)
        self.layers = nn.ModuleList(Block() for _ in range(2))
        self.head = nn.Linear(32, 5)

    def forward(self, ids, mask):
        x = self.embed(ids)
        for layer in self.layers:
            x = layer(x)
        pooled = (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return {"scores": self.head(pooled), "embedding": x}


def tokens(rows=2, length=6):
    ids = np.random.default_rng(length).integers(0, 40, (rows, length))
    mask = np.ones_like(ids)
    mask[-1, -1] = 0
    return {"ids": ids, "mask": mask}


def tagger(axes=()):
    torch.manual_seed(0)
    return exportable(Tagger(), tokens(), axes)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, **inputs):
        return self.function(**inputs)


def of_function(function, axes=(), **example):
    return exportable(Function(function), {k: np.asarray(v) for k, v in example.items()}, axes)
