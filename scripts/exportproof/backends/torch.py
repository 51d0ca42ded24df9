"""The source model itself, in eager PyTorch, on the CPU or on Apple's GPU."""

import os
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Protocol

import torch

from exportproof.arrays import Array, Arrays
from exportproof.backends.protocol import Session
from exportproof.errors import UnavailableError
from exportproof.records.runs import BackendOptions, Placement, Port
from exportproof.sources.calling import to_arrays, to_tensors


class EagerModel(Protocol):
    module: torch.nn.Module

    def caller(self) -> Callable[[Mapping[str, torch.Tensor]], dict[str, torch.Tensor]]: ...


class TorchSession(Session):
    def __init__(self, source: EagerModel, options: BackendOptions):
        self.source, self.options = source, options
        self.dtype: torch.dtype = getattr(torch, options.dtype)
        self.module = source.module.to(options["device"], self.dtype)
        self.output_devices: set[str] = set()
        self.reset()

    def reset(self) -> None:
        self._call = self.source.caller()

    def bind(self, inputs: Arrays) -> Callable[[], dict[str, torch.Tensor]]:
        tensors = to_tensors(inputs, self.dtype, self.options["device"])

        def call() -> dict[str, torch.Tensor]:
            outputs = self._call(tensors)
            if self.options["device"] == "mps":
                torch.mps.synchronize()
            return outputs

        return call

    def read(self, result: dict[str, torch.Tensor]) -> dict[str, Array]:
        self.output_devices |= {tensor.device.type for tensor in result.values()}
        return to_arrays(result)

    def placement(self) -> Placement:
        asked = self.options["device"]
        weights = Counter(tensor.device.type for tensor in self.module.parameters())
        problems = tuple(
            f"torch was asked for {asked}, but has weights or outputs on {device}."
            for device in sorted({*weights, *self.output_devices} - {asked})
        )
        # With this variable, an op that MPS lacks runs on the CPU and leaves no trace.
        hidden = asked == "mps" and os.environ.get("PYTORCH_ENABLE_MPS_FALLBACK") == "1"
        return Placement(
            device="CPU" if asked == "cpu" else "Metal GPU (MPS)",
            evidence="not verified" if hidden else "measured",
            details={"dtype": self.options.dtype},
            problems=problems,
        )


def has_mps() -> bool:
    """A hosted macOS runner says that it has, and then cannot allocate."""
    try:
        return torch.backends.mps.is_available() and bool(torch.ones(1, device="mps").cpu())
    except RuntimeError:
        return False


def load(port: Port, options: BackendOptions) -> Session:
    if options["device"] == "mps" and not has_mps():
        raise UnavailableError("torch has no MPS device on this host: it needs a Mac's GPU.")
    torch.set_num_threads(options.threads)
    return TorchSession(port.source, options)
