"""What a format's modules provide.

`formats/<name>/export.py`, which needs torch and the converter:

    export(model: Exportable, options: ExportOptions, folder: Path) -> Path

`formats/<name>/declaring.py`, if its entry says that it `forecasts`. It imports no converter:

    declared(model: Exportable) -> Signature   # what `inspect` will find, if no axis is frozen

`formats/<name>/inspection.py`, which needs neither torch nor the converter:

    inspect(path: Path) -> Inspection
    companions(path: Path) -> list[str]   # files that it needs beside it, relative to its folder

Where the runtime has its own code for the model (`cache="own"`), nothing is traced, and `export.py`
has this in place of `export`. It reads only the checkpoint's folder, and runs no code from it:

    from_checkpoint(checkpoint: Path, options: ExportOptions, folder: Path) -> Path

Other tools give such a folder no suffix, so its `inspection.py` imports no numpy, and also has:

    recognises(folder: Path) -> bool      # by its files' names alone

A format that holds no graph has `weights_only.py` in place of `export.py`:

    write(module, precision, checkpoint folder, folder) -> Path
    examine(path, declared precision, module, checkpoint folder, folder) -> Inspection
    load_file_into(module, path)
    unpack(path, folder)                  # into a checkpoint, where the file is the `source`

An export is canonical: no path, date or random id, so that equal models give equal bytes.
"""

from dataclasses import dataclass

import torch
from torch import nn

from exportproof.arrays import Arrays
from exportproof.errors import ExportproofError
from exportproof.signature import Signature
from exportproof.sources.arguments import arguments, routes_of
from exportproof.sources.calling import named_outputs


class Positional(nn.Module):
    """A module as exporters want it: tensors by position in, a tuple out.

    Exporters record the module's paths under the prefix `PREFIX`, which formats take off again.
    """

    PREFIX = "source"

    def __init__(self, module: nn.Module, inputs: tuple[str, ...], outputs: tuple[str, ...]):
        super().__init__()
        self.source, self.inputs, self.outputs = module, inputs, outputs
        self.routes = routes_of(module, inputs)
        self.training = False

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        inputs = dict(zip(self.inputs, tensors, strict=True))
        results = named_outputs(self.source(**arguments(inputs, self.routes)))
        return tuple(results[name] for name in self.outputs)

    @classmethod
    def source_path(cls, path: str) -> str:
        """A path that an exporter recorded, as the source module's `named_modules()` has it."""
        return path.removeprefix(cls.PREFIX).removeprefix(".")


@dataclass(frozen=True)
class Exportable:
    module: nn.Module  # in eval mode; it takes the example's names as keywords
    example: Arrays  # in the signature's order; it has a size of 2 or more on each dynamic axis
    signature: Signature  # what the artifact is to declare
    outputs: tuple[str, ...]
    case: Arrays | None = None  # the example before its axes of size 1 were widened
    name: str = "model"  # of its file, less the suffix
    states: tuple[str, ...] = ()  # the module's buffers that last from one call to the next

    def require_distinct_names(self) -> None:
        if shared := [name for name in self.outputs if name in self.example]:
            raise ExportproofError(
                f"{shared[0]} names both an input and an output, which a graph cannot tell apart. "
                "Return that output under another name."
            )

    def positional(self) -> Positional:
        return Positional(self.module, tuple(self.example), self.outputs)

    def tensors(self) -> tuple[torch.Tensor, ...]:
        return tuple(torch.tensor(array) for array in self.example.values())
