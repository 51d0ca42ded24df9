"""A Core ML package on any machine, in our own executor. It says nothing of Apple's hardware."""

from collections.abc import Callable
from functools import partial

import coremltools
import torch

from exportproof.arrays import Array, Arrays
from exportproof.backends.protocol import Session
from exportproof.executors.mil import MilExecutor
from exportproof.records.runs import BackendOptions, Placement, Port


class EmulatedSession(Session):
    def __init__(self, executor: MilExecutor):
        self.executor = executor

    def bind(self, inputs: Arrays) -> Callable[[], dict[str, Array]]:
        return partial(self.executor.run, self.executor.interface.admit(inputs))

    def read(self, result: dict[str, Array]) -> dict[str, Array]:
        return result

    def reset(self) -> None:
        self.executor.reset()

    def state(self) -> Arrays:
        return self.executor.state()

    def placement(self) -> Placement:
        return Placement(
            device="emulated on the CPU",
            evidence="emulated",
            nodes={"emulator": self.executor.op_types().total()},
            details={
                "opset": self.executor.opset,
                "coremltools": coremltools.__version__,
                "torch": str(torch.__version__),
            },
        )


def load(port: Port, options: BackendOptions) -> Session:
    torch.set_num_threads(options.threads)
    return EmulatedSession(MilExecutor.load(port.path))
