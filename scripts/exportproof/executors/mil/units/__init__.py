"""Cautious models of Core ML's compute units: where each is known to leave the plain arithmetic.

That arithmetic, FP32 inside an op and one rounding, is the model of the GPU. A model holds only
what others have measured (docs/compute-units.md credits them), and only for ops in FP16.
"""

from collections.abc import Iterable

from coremltools.converters.mil.mil import Operation

from exportproof.executors.mil.kernels import KERNELS, Computation
from exportproof.executors.mil.units import cpu, neural_engine
from exportproof.executors.mil.units.blockers import blocker, may_run_there
from exportproof.executors.mil.units.quirks import Quirk
from exportproof.signature import Signature

CPU, GPU, NEURAL_ENGINE = "cpu", "cpu_and_gpu", "cpu_and_ne"


class UnitModel:
    """How some ops of one program are computed under one choice of compute units."""

    def __init__(self, units: str, ops: Iterable[Operation], signature: Signature):
        """`ops` are those that compute in FP16, in the order of execution."""
        self.kernels: dict[Operation, Computation] = {}
        self.quirks: dict[Operation, list[Quirk]] = {}
        for op in ops if units in (CPU, NEURAL_ENGINE) else ():
            # Where it may run on either, an op gets the faults of both.
            on_cpu = units == CPU or blocker(op, signature) is not None
            for unit in [cpu] * on_cpu + [neural_engine] * (units != CPU and may_run_there(op)):
                for quirk in unit.quirks(op):
                    self.kernels[op] = quirk.around(op, self.kernels.get(op, KERNELS[op.op_type]))
                    self.quirks.setdefault(op, []).append(quirk)
            if units == CPU:
                cpu.fuse_with_softmax(op, self.kernels)
