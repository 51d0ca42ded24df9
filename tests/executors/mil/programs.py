"""Small MIL programs, built by hand and saved as they are written."""

import coremltools as ct
import numpy as np
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import types

from exportproof.executors.mil import MilExecutor


def program(body, opset=ct.target.iOS17, **examples):
    """`body` takes one variable an example, by position."""
    specs = [
        mb.TensorSpec(array.shape, types.numpy_type_to_builtin_type(array.dtype))
        for array in examples.values()
    ]
    return mb.program(specs, opset_version=opset)(body)


def run(body, opset=ct.target.iOS17, **inputs):
    """The first output."""
    return next(iter(MilExecutor(program(body, opset, **inputs)).run(inputs).values()))


def saved(source, folder, opset=ct.target.iOS17, **options):
    options.setdefault("pass_pipeline", ct.PassPipeline.EMPTY)
    model = ct.convert(source, minimum_deployment_target=opset, skip_model_load=True, **options)
    model.save(str(folder / "model.mlpackage"))
    return folder / "model.mlpackage"


def running_total(folder):
    """A package that adds its input `x` to its state `total`, and returns that as `sum`."""
    specs = [mb.TensorSpec((2,), types.fp16), mb.StateTensorSpec((2,), types.fp16)]

    @mb.program(specs, opset_version=ct.target.iOS18)
    def source(x, total):
        added = mb.add(x=x, y=mb.read_state(input=total))
        return mb.coreml_update_state(state=total, value=added, name="sum")

    return saved(source, folder, ct.target.iOS18)


def half(*values):
    return np.array(values, np.float16)


def single(*values):
    return np.array(values, np.float32)
