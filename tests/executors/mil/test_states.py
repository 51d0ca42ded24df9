import coremltools as ct
import numpy as np
import pytest
import torch
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import types

from exportproof.backends import coreml_emulated
from exportproof.diagnose.trace import Values
from exportproof.diagnose.tracers.emulator import MilTrace
from exportproof.errors import ExportproofError
from exportproof.executors.mil import MilExecutor
from exportproof.formats.coreml.inspection import inspect
from exportproof.records.runs import BackendOptions, Port
from exportproof.signature import Input
from tests.executors.mil.programs import half, running_total, saved


def test_a_state_starts_as_zeros_and_lasts_until_a_reset(tmp_path):
    path = running_total(tmp_path)
    assert inspect(path).states == (Input("total", "float16", (2,)),)
    port = Port("coreml", "fp16", str(path))
    session = coreml_emulated.load(port, BackendOptions.of("coreml-emulated"))
    assert session.run({"x": half(1, 2)})["sum"].tolist() == [1, 2]
    session.state()["total"][:] = 9
    assert session.run({"x": half(1, 2)})["sum"].tolist() == [2, 4]
    session.reset()
    assert session.state()["total"].tolist() == [0, 0]


def test_a_trace_starts_from_the_states_that_it_is_given(tmp_path):
    start = {"total": half(10, 20), "x": half(1, 2)}
    trace = MilTrace(running_total(tmp_path), {"x": start["x"]}, Values(tmp_path), start)
    assert trace.values["sum"].tolist() == trace.in_fp32(trace.nodes, "sum").tolist() == [11, 22]


def put(x, update, at=0):
    return mb.slice_update(x=x, update=update, begin=[at], end=[at + 2])


def write(state, value):
    return mb.coreml_update_state(state=state, value=value)


def plain(x, a, b):
    return write(a, put(mb.read_state(input=a), x))


def earlier_slice(x, a, b):
    old = mb.read_state(input=a)
    part = mb.slice_by_index(x=old, begin=[0], end=[2])
    write(a, put(old, x))
    return part


def never_written(x, a, b):
    return put(mb.read_state(input=a), x)


def read_before_the_write(x, a, b):
    new, old = put(mb.read_state(input=a), x), mb.read_state(input=a)
    write(a, new)
    return old


def written_elsewhere(x, a, b):
    return write(b, put(mb.read_state(input=a), x))


def copied_then_updated(x, a, b):
    write(b, mb.read_state(input=a))
    return plain(x, a, b)


def updated_again_after_the_write(x, a, b):
    new = put(mb.read_state(input=a), x)
    write(a, new)
    return put(new, x, 1)


def shifted(x, a, b):
    old = mb.read_state(input=a)
    return write(a, put(old, mb.slice_by_index(x=old, begin=[0], end=[2]), 1))


def executor_of(body):
    specs = [mb.TensorSpec((2,), types.fp16), *(mb.StateTensorSpec((3,), types.fp16) for _ in "ab")]
    executor = MilExecutor(mb.program(specs, opset_version=ct.target.iOS18)(body))
    executor.reset({"a": half(1, 2, 3)})
    return executor


@pytest.mark.parametrize(
    ("body", "output", "a", "b"),
    [
        (plain, [8, 9, 3], [8, 9, 3], [0, 0, 0]),
        (earlier_slice, [1, 2], [8, 9, 3], [0, 0, 0]),
        (never_written, [8, 9, 3], [1, 2, 3], [0, 0, 0]),
        (read_before_the_write, [1, 2, 3], [8, 9, 3], [0, 0, 0]),
        (written_elsewhere, [8, 9, 3], [1, 2, 3], [8, 9, 3]),
        (copied_then_updated, [8, 9, 3], [8, 9, 3], [1, 2, 3]),
        (updated_again_after_the_write, [8, 8, 9], [8, 9, 3], [0, 0, 0]),
        (shifted, [1, 1, 2], [1, 1, 2], [0, 0, 0]),
    ],
)
def test_an_update_changes_no_value_that_was_read_before_it(body, output, a, b):
    executor = executor_of(body)
    (result,) = executor.run({"x": half(8, 9)}).values()
    assert [array.tolist() for array in (result, *executor.state().values())] == [output, a, b]


def test_an_update_of_a_state_does_not_copy_it(monkeypatch):
    executor = executor_of(plain)
    monkeypatch.setattr(torch.Tensor, "clone", None)
    executor.run({"x": half(8, 9)})
    assert executor.state()["a"].tolist() == [8, 9, 3]


class Log(torch.nn.Module):
    """Notes its input as the last of as many rows as the mask has, and sums those rows."""

    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.zeros(2, 4, 3, dtype=torch.float16))

    def forward(self, x, mask):
        end = mask.shape[0]
        self.rows[1, end - 1 : end] = x
        return (self.rows[1, :end] + mask).sum(0)


@pytest.mark.parametrize("frontend", ["trace", "export"])
def test_a_stateful_package_made_elsewhere_gives_what_torch_gives(tmp_path, frontend):
    example = (torch.ones(1, 3).half(), torch.zeros(2, 1).half())
    if frontend == "trace":
        source, sizes = torch.jit.trace(Log(), example), (1, 2, 3)
        shapes = {"x": (1, 3), "mask": (ct.RangeDim(1, 5), 1)}
        options = {
            "inputs": [ct.TensorType(name, shape, np.float16) for name, shape in shapes.items()],
            "states": [ct.StateType(ct.TensorType(shape=(2, 4, 3)), name="rows")],
        }
    else:
        source, sizes = torch.export.export(Log(), example).run_decompositions({}), (2, 2)
        options = {}
    path = saved(source, tmp_path, ct.target.iOS18, pass_pipeline=None, **options)
    executor, module = MilExecutor.load(path), Log()
    for step, size in enumerate(sizes):
        inputs = {"x": half([1, 2, step]), "mask": np.ones((size, 1), np.float16)}
        (result,) = executor.run(inputs).values()
        assert result.tolist() == module(*map(torch.tensor, inputs.values())).tolist()
        assert executor.state()["rows"].tolist() == module.rows.tolist()
    if frontend == "trace":
        with pytest.raises(ExportproofError, match=r"writes \[1, 3\] into a slice of \[0, 3\]"):
            executor.run({"x": half([1, 2, 3]), "mask": np.ones((5, 1), np.float16)})
