"""The source model and its task, rebuilt from a stored checkpoint."""

import functools
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from exportproof import registry
from exportproof.arrays import Array, Arrays
from exportproof.errors import ExportproofError, no_effect
from exportproof.parts import ANY_TASK
from exportproof.records import files
from exportproof.records.fixtures import Checkpoint
from exportproof.sources.building import WEIGHTS, build, tensors_of
from exportproof.sources.chance import seed_everything
from exportproof.sources.inference import LEFT_UNCHECKED, best_task
from exportproof.sources.pretrained import is_pretrained
from exportproof.sources.specs import Code, ModelSpec
from exportproof.tasks.loading import make_task
from exportproof.tasks.protocol import Generator, Task

if TYPE_CHECKING:
    from torch import Tensor, nn


class Source:
    """A model as its task loads and calls it. torch is imported only when the module is needed."""

    def __init__(self, spec: ModelSpec, checkpoint: Path | None, weights: Path | None = None):
        self.spec = spec
        self.weights = weights  # a file whose weights replace the checkpoint's
        self.checkpoint = checkpoint  # the folder of the `checkpoint` step
        self.unread: dict[str, str] = {}  # the types of what it has returned besides tensors

    def dumps(self) -> str:
        """For a worker process."""
        return msgspec.json.encode(
            (self.spec, self.checkpoint, self.weights), enc_hook=str
        ).decode()

    @classmethod
    def loads(cls, text: str) -> "Source":
        kind = tuple[ModelSpec, Path | None, Path | None]
        return cls(*msgspec.json.decode(text, type=kind, dec_hook=files.construct))

    @functools.cached_property
    def task_name(self) -> str | Code:
        if self.spec.task is None and self.checkpoint is not None:
            inferred = files.read(self.checkpoint / "checkpoint.json", Checkpoint).task
            return inferred or ANY_TASK
        return self.spec.task or ANY_TASK

    @functools.cached_property
    def task(self) -> Task:
        folder = self.checkpoint / "files" if self.checkpoint else None
        options = {**self.spec.options, **self.spec.option_files}
        task = make_task(self.task_name, folder, options, self.spec.trust_remote_code)
        task.first_input = self._first_input if folder else None
        if folder and self.spec.task is None:
            task.warnings += _on_inference(str(self.task_name), best_task(folder))
        if isinstance(name := self.task_name, str):
            task.warnings += [
                no_effect(key, f"the task {name} does not take it")
                for key in options
                if key not in registry.TASKS[name].options
            ]
            is_bare = folder is None or (self.spec.builder and not is_pretrained(task))
            if self.spec.trust_remote_code and is_bare:
                task.warnings.append(no_effect("trust_remote_code", "there is no checkpoint"))
        return task

    def _first_input(self) -> str | None:
        return next(iter(inspect.signature(self.module.forward).parameters), None)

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
            format = registry.FORMATS[registry.format_of(self.weights)]
            format.part("weights_only").load_file_into(module, self.weights)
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

    def caller(self) -> "Callable[[Mapping[str, Tensor]], dict[str, Tensor]]":
        """The source as a port. One that generates starts with an empty cache, and keeps it."""
        return self.task.stepper(self.module) if isinstance(self.task, Generator) else self.outputs

    def run(self, inputs: Arrays) -> dict[str, Array]:
        from exportproof.sources.calling import to_arrays, to_tensors

        return to_arrays(self.outputs(to_tensors(inputs)))


def _on_inference(inferred: str, best: str) -> list[str]:
    """Warnings for a config that names no task."""
    advice = f"Write `task: {best}` to check it as it is used."
    if inferred != ANY_TASK:
        return [f"With no `task`, this is checked as {inferred}. {advice}"] * (best != inferred)
    if best == ANY_TASK:
        advice = f"Name a task that fits, or one of your own, or write `task: {ANY_TASK}`."
    return [f"With no `task`, this is checked as bare tensors: {LEFT_UNCHECKED}. {advice}"]
