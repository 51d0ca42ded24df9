"""A Core ML package on any machine, in our own executor. It says nothing of Apple's hardware."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import coremltools
import torch

from exportproof.arrays import Array, Arrays
from exportproof.backends.protocol import Session
from exportproof.executors.mil import MilExecutor
from exportproof.executors.mil.units.screening import Screen
from exportproof.formats.coreml.provenance import Origins
from exportproof.records.hazards import GPU, MODELLED, Screening
from exportproof.records.runs import BackendOptions, Placement, Port


class EmulatedSession(Session):
    def __init__(self, path: Path, units: str = GPU):
        self.path, self.executor = path, MilExecutor.load(path, units)
        self._is_screened = True

    @cached_property
    def _screen(self) -> Screen:
        return Screen(self.executor.ops, self.executor.interface.signature)

    def bind(self, inputs: Arrays) -> Callable[[], dict[str, Array]]:
        return partial(self.executor.run, self.executor.interface.admit(inputs))

    def read(self, result: dict[str, Array]) -> dict[str, Array]:
        return result

    def reset(self) -> None:
        self.executor.reset()

    def state(self) -> Arrays:
        return self.executor.state()

    def screen(self, on: bool) -> None:
        self.executor.glance = self._glance if on else None

    def screening(self, modules: Sequence[str]) -> Screening | None:
        if self._is_screened:
            with self._harmlessly():
                return self._screen.screening(Origins(self.path, modules).module_of)
        return None

    def _glance(self, *seen: Any) -> None:
        if self._is_screened:
            with self._harmlessly():
                self._screen(*seen)

    @contextmanager
    def _harmlessly(self) -> Iterator[None]:
        """Hazards never change a verdict, so a fault in looking for them only leaves them out."""
        try:
            yield
        except Exception:
            traceback.print_exc()
            self._is_screened = False

    def placement(self) -> Placement:
        units = self.executor.units.name
        model = f", as a cautious model of {MODELLED[units]}" if units in MODELLED else ""
        return Placement(
            device=f"emulated on the CPU{model}",
            evidence="emulated",
            nodes={"emulator": self.executor.op_types().total()},
            details={
                "compute_units": units,
                "opset": self.executor.opset,
                "coremltools": coremltools.__version__,
                "torch": str(torch.__version__),
            },
        )


def load(port: Port, options: BackendOptions) -> Session:
    torch.set_num_threads(options.threads)
    return EmulatedSession(Path(port.path), options["compute_units"])
