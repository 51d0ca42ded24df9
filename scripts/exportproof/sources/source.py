"""The source model and its task, rebuilt from a stored checkpoint."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from exportproof import registry
from exportproof.arrays import Array, Arrays
from exportproof.config.specs import Code, ModelSpec
from exportproof.errors import ExportproofError
from exportproof.records import files
from exportproof.records.fixtures import Checkpoint
from exportproof.sources.chance import seed_everything
from exportproof.sources.user_code import load_attribute, running
from exportproof.tasks.loading import make_task
from exportproof.tasks.protocol import Task

if TYPE_CHECKING:
    from torch import Tensor, nn

WEIGHTS = "model.safetensors"


class Source:
    """torch is imported only once the module is asked for: a model may have no source at all."""

    def __init__(self, spec: ModelSpec, checkpoint: Path | None, weights: Path | None = None):
        self.spec = spec
        self.weights = weights  # a GGUF file, whose weights replace the checkpoint's
        self.checkpoint = checkpoint  # the folder of the `checkpoint` step
        self.unread: dict[
            str, str
        ] = {}  # what it has returned besides tensors, with the type's name

    def dumps(self) -> str:
        """For a worker process, as `Port.source`."""
        return msgspec.json.encode(
            (self.spec, self.checkpoint, self.weights), enc_hook=str
        ).decode()

    @classmethod
    def loads(cls, text: str) -> "Source":
        kind = tuple[ModelSpec, Path | None, Path | None]
        return cls(*msgspec.json.decode(text, type=kind, dec_hook=lambda path, value: path(value)))

    @functools.cached_property
    def task_name(self) -> str | Code:
        if self.spec.task is None and self.checkpoint is not None:
            return files.read(self.checkpoint / "checkpoint.json", Checkpoint).task or "tensors"
        return self.spec.task or "tensors"

    @functools.cached_property
    def task(self) -> Task:
        folder = self.checkpoint / "files" if self.checkpoint else None
        options = {**self.spec.options, **self.spec.option_files}
        return make_task(self.task_name, folder, options, self.spec.trust_remote_code)

    @functools.cached_property
    def module(self) -> "nn.Module":
        """In FP32 and eval mode, with the same weights in every process."""
        from safetensors.torch import load_file

        assert self.checkpoint is not None
        if self.spec.builder is None:
            seed_everything()  # a head that the checkpoint lacks is drawn at random
            module = self.task.load()
        else:
            module = build(self.spec.builder)
            saved = load_file(self.checkpoint / "files" / WEIGHTS)
            for name, tensor in tensors_of(module).items():
                tensor.copy_(saved[name])
        module = module.float().eval()
        if self.weights is not None:
            registry.module("formats.gguf.weights").load_file_into(module, self.weights)
        return module

    def outputs(self, inputs: Mapping[str, "Tensor"]) -> dict[str, "Tensor"]:
        """The reference: the outputs that the task compares, from the unpatched module."""
        import torch

        from exportproof.sources.calling import named_parts

        with torch.no_grad():
            parts = named_parts(self.task.reference(self.module, inputs))
        outputs = {name: part for name, part in parts.items() if isinstance(part, torch.Tensor)}
        wanted = self.task.outputs
        if not wanted:
            self.unread |= {n: type(p).__name__ for n, p in parts.items() if n not in outputs}
        if not outputs:
            raise ExportproofError("The source returns no tensor.")
        if len(outputs) == len(wanted) == 1:
            return outputs  # whatever it is called
        if missing := [name for name in wanted if name not in outputs]:
            raise ExportproofError(
                f'The task needs an output "{missing[0]}", '
                f"but the source returns {', '.join(outputs)}."
            )
        return {name: outputs[name] for name in wanted or outputs}

    def run(self, inputs: Arrays) -> dict[str, Array]:
        from exportproof.sources.calling import to_arrays, to_tensors

        return to_arrays(self.outputs(to_tensors(inputs)))


def build(builder: Code) -> "nn.Module":
    from torch import nn

    function = load_attribute(builder.file, builder.name)
    seed_everything()
    with running(builder.file):
        module = function()
    if not isinstance(module, nn.Module):
        raise ExportproofError(
            f"{builder} returns {type(module).__name__}, and not a torch.nn.Module."
        )
    return module


def tensors_of(module: "nn.Module") -> dict[str, "Tensor"]:
    """Parameters and buffers by name, those that a state dict leaves out too."""
    named = (
        *module.named_parameters(remove_duplicate=False),
        *module.named_buffers(remove_duplicate=False),
    )
    return {name: tensor.detach() for name, tensor in named}
