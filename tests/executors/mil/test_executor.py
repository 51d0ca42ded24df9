import weakref

import coremltools as ct
import numpy as np
import pytest
import torch
from coremltools.converters.mil import Builder as mb

from exportproof.errors import ExportproofError, UnavailableError
from exportproof.executors.mil import MilExecutor, evaluate
from exportproof.executors.mil.kernels import KERNELS
from tests.executors.mil.programs import half, program, run, single


def chain(x):
    for _ in range(6):
        x = mb.sin(x=x)
    return x


def thirds(x):
    return mb.mul(x=mb.real_div(x=x, y=np.float16(3), name="third"), y=np.float16(3))


def test_no_value_outlives_its_last_use():
    earlier, alive = [], []

    def count(op, inputs, outputs):
        alive.append(sum(reference() is not None for reference in earlier))
        earlier.append(weakref.ref(inputs["x"]))

    MilExecutor(program(chain, x=single(1))).run({"x": single(1)}, count)
    assert alive == [0] * 6


def test_weights_are_shared_with_the_program_and_never_with_the_caller():
    weight = single(1, 2, 3)
    source = program(lambda x: (mb.identity(x=weight), mb.identity(x=x)), x=single(4))
    executor, inputs, shared = MilExecutor(source), {"x": single(4)}, []

    def compare(op, given, outputs):
        if op.x.val is not None:
            shared.append(np.shares_memory(given["x"].numpy(), op.x.val))

    for output in executor.run(inputs, compare).values():
        output[:] = 0
    assert shared == [True]
    assert [output.tolist() for output in executor.run(inputs).values()] == [[1, 2, 3], [4]]


def test_inputs_may_be_read_only_and_strided():
    x = np.arange(6, dtype=np.float32)[::-2]
    x.flags.writeable = False
    assert run(lambda x: mb.add(x=x, y=x), x=x).tolist() == [10, 6, 2]


def test_an_observer_sees_each_op_with_rounded_values():
    seen = []
    MilExecutor(program(thirds, x=half(1))).run(
        {"x": half(1)}, lambda op, inputs, out: seen.append((op.op_type, *inputs, out[0].item()))
    )
    assert seen == [("real_div", "x", "y", 0.333251953125), ("mul", "x", "y", 1)]


def test_an_observers_replacement_goes_on_unrounded():
    seen = []

    def keep_fp32(op, inputs, outputs):
        seen.append(inputs["x"].item())
        return evaluate(op, inputs) if op.name == "third" else None

    [output] = MilExecutor(program(thirds, x=half(1))).run({"x": half(1)}, keep_fp32).values()
    assert seen == [1, np.float32(1 / 3)]
    assert output.dtype == np.float16


def test_evaluate_computes_in_fp64_when_given_it():
    [op] = program(thirds, x=half(1))["main"].find_ops(op_type="real_div")
    inputs = {"x": torch.ones(1, dtype=torch.float64), "y": torch.tensor(3.0).half()}
    assert evaluate(op, inputs)[0].item() == 1 / 3


@pytest.mark.parametrize(("dtype", "expected"), [("fp16", np.float32(2.7)), ("int32", 2)])
def test_evaluate_skips_a_cast_only_between_floats(dtype, expected):
    source = program(lambda x: mb.cast(x=x, dtype=dtype), x=single(0))
    [op] = source["main"].find_ops(op_type="cast")
    assert evaluate(op, {"x": torch.tensor([2.7]), "dtype": dtype})[0].item() == expected


def test_a_loop_and_a_branch_read_outer_values_on_every_turn():
    def collatz_steps(n):
        three = mb.add(x=mb.sub(x=n, y=n), y=3)

        def step(value, count):
            value = mb.cond(
                pred=mb.cast(x=mb.squeeze(x=mb.mod(x=value, y=2)), dtype="bool"),
                _true_fn=lambda: mb.add(x=mb.mul(x=value, y=three), y=1),
                _false_fn=lambda: mb.floor_div(x=value, y=2),
            )
            return value, mb.add(x=count, y=1)

        def going(value, count):
            return mb.greater(x=mb.squeeze(x=value), y=1)

        return mb.while_loop(_cond=going, _body=step, loop_vars=(n, 0))[1]

    assert run(collatz_steps, n=np.array([27], np.int32)) == 111


def test_all_that_is_missing_is_refused_at_load_and_by_name(monkeypatch):
    def body(x):
        boxes = np.ones((1, 4), np.float32)
        return mb.crop_resize(x=mb.cos(x=mb.sin(x=x)), boxes=boxes, sampling_mode="OFFSET_CORNERS")

    monkeypatch.delitem(KERNELS, "sin")
    monkeypatch.delitem(KERNELS, "cos")
    names = "cos, crop_resize with sampling_mode='OFFSET_CORNERS', sin"
    with pytest.raises(UnavailableError, match=names):
        MilExecutor(program(body, x=np.ones((1, 1, 2, 2), np.float32)))


def test_a_result_of_another_shape_than_declared_is_an_error():
    executor = MilExecutor(program(chain, x=single(1, 2)))
    with pytest.raises(ExportproofError, match=r"\(sin\) gives the shape \[3\] .* declares \[2\]"):
        executor.run({"x": single(1, 2)}, lambda op, inputs, outputs: [torch.ones(3)])


def look_up(index, opset):
    indices = np.array([index], np.int32)
    return run(lambda x, i: mb.gather(x=x, indices=i), opset, x=single(5, 6, 7), i=indices).item()


def test_a_negative_index_counts_from_the_end_only_before_ios17():
    assert look_up(-1, ct.target.iOS16) == 7
    with pytest.raises(ExportproofError, match=r"\(gather\) .* index -1 is outside 0 to 2"):
        look_up(-1, ct.target.iOS17)


def test_an_index_out_of_range_is_an_error_and_not_a_guess():
    with pytest.raises(ExportproofError, match="index 3 is outside -3 to 2"):
        look_up(3, ct.target.iOS16)


def test_a_narrow_integer_wraps_as_its_type_does():
    def through_int16(x):
        return mb.cast(x=mb.cast(x=x, dtype="int16"), dtype="int32")

    assert run(through_int16, x=np.array([32_767, 50_000], np.int32)).tolist() == [32_767, -15_536]


def test_a_random_op_without_a_seed_differs_between_calls():
    executor = MilExecutor(program(lambda x: mb.random_normal(shape=[8], name="draw"), x=single(0)))
    draws = []
    for _ in range(2):
        torch.manual_seed(0)
        draws.append(executor.run({"x": single(0)})["draw"].tolist())
    assert draws[0] != draws[1]
