"""Which of a program's ops leave the plain arithmetic, under one choice of compute units."""

from collections.abc import Iterable

from coremltools.converters.mil.mil import Operation

from exportproof.executors.mil.kernels import KERNELS, Computation
from exportproof.executors.mil.units import cpu, neural_engine
from exportproof.executors.mil.units.blockers import may_run_there, shape_blocker
from exportproof.executors.mil.units.quirks import Quirk
from exportproof.records.hazards import CPU, MODELLED
from exportproof.signature import Signature


class UnitModel:
    def __init__(self, units: str, ops: Iterable[Operation], signature: Signature):
        """`ops` are those that compute in FP16, in the order of execution."""
        self.name = units
        self.kernels: dict[Operation, Computation] = {}
        self.quirks: dict[Operation, list[Quirk]] = {}
        for op in ops if units in MODELLED else ():
            # Where it may run on either, an op gets the faults of both.
            on_cpu = units == CPU or shape_blocker(op, signature) is not None
            on_engine = units != CPU and may_run_there(op)
            self.quirks[op] = cpu.quirks(op) * on_cpu + neural_engine.quirks(op) * on_engine
            for quirk in self.quirks[op]:
                self.kernels[op] = quirk.around(op, self.kernels.get(op, KERNELS[op.op_type]))
            if units == CPU:
                cpu.fuse_with_softmax(op, self.kernels)
