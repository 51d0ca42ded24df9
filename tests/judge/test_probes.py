import numpy as np
import pytest

from exportproof.judge.probes import probes, stress
from exportproof.signature import Axis, Input
from tests.workflow.tiny import noise

TEXT = {"ids": np.array([[4, 9, 2, 7, 5, 3]]), "mask": np.ones((1, 6), np.int64)}
CONTENTS = ("from its start", "from its end", "drawn anew")


def made(case, **shapes):
    declared = {name: Input(name, "int64", shape) for name, shape in shapes.items()}
    found = {probe.name: probe.inputs for probe in probes([case], declared)}
    del found["other values"]
    return {name: inputs for name, inputs in found.items() if not name.endswith(CONTENTS)}


def test_an_input_that_no_case_varies_gets_other_values():
    cases = [{"x": noise(seed, 1, 4), "gain": np.array(1.5, np.float32)} for seed in (0, 1)]
    (probe,) = probes(cases, {})
    assert (probe.inputs["x"] == cases[0]["x"]).all()
    assert probe.inputs["gain"] == np.float32(1.2)
    assert list(probes([{"x": case["x"]} for case in cases], {})) == []


@pytest.mark.parametrize("cases", [[[4, 9, 2, 7, 0, 0]], [[4, 9, 2, 7, 0, 0], [7, 2, 9, 4, 0, 0]]])
def test_ids_that_no_case_varies_get_other_valid_ids_and_keep_their_padding(cases):
    mask = np.array([[1, 1, 1, 1, 0, 0]])
    found = probes([{"ids": np.array([ids]), "mask": mask} for ids in cases], {})
    others = [probe.inputs["ids"][0] for probe in found if probe.name.endswith(CONTENTS)]
    assert len({tuple(sorted(ids)) for ids in (*others, cases[0])}) == 4
    assert all(ids[4:].tolist() == [0, 0] and 0 <= ids.min() <= ids.max() <= 9 for ids in others)


def test_every_dynamic_axis_gets_other_sizes_and_a_batch_has_distinct_rows():
    shape = (Axis("batch"), Axis("time"))
    found = made(TEXT, ids=shape, mask=shape)
    paddings = ["right padding", "left padding", "ragged batch"]
    assert list(found) == ["batch=3", "time=3", "time=12", *paddings]
    assert len({row.tobytes() for row in found["batch=3"]["ids"]}) == 3


def test_each_row_of_a_ragged_batch_has_padding_of_its_own():
    shape = (Axis("batch"), 6)
    assert made(TEXT, ids=shape, mask=shape)["ragged batch"]["mask"].sum(1).tolist() == [3, 6, 5]
    assert "ragged batch" not in made(TEXT, ids=(1, 6), mask=(1, 6))


@pytest.mark.parametrize("size", range(2, 20))
def test_some_other_length_is_odd_where_the_case_is_even_and_the_reverse(size):
    found = made({"x": noise(0, 1, size)}, x=(1, Axis("time")))
    assert any((inputs["x"].shape[1] - size) % 2 for inputs in found.values())


def test_a_large_batch_is_also_tried_with_one_row():
    assert list(made({"x": noise(0, 8, 4)}, x=(Axis("n"), 4))) == ["n=1", "n=4", "n=11"]


@pytest.mark.parametrize(
    ("constant", "other"),
    [
        (np.zeros((1, 4), np.int64), [[0, 0, 1, 1]]),
        (np.array([7], np.uint8), [6]),
        (np.array(True), False),
        (np.array([1], np.float32), [2]),
        (np.zeros((2, 1), np.float32), [[0], [1]]),
    ],
)
def test_an_input_that_shifting_and_scaling_leave_alone_is_changed_too(constant, other):
    cases = [{"x": noise(seed, 1, 4), "given": constant} for seed in (0, 1)]
    changed = {probe.name: probe.inputs for probe in probes(cases, {})}["other given"]["given"]
    assert (changed.tolist(), changed.dtype) == (other, constant.dtype)
    assert list(probes(cases, {}, implied=["given"])) == []


def test_sizes_stay_inside_the_declared_range():
    found = made({"x": noise(0, 1, 8)}, x=(1, Axis("time", 6, 9)))
    assert list(found) == ["time=6", "time=9"]


def test_axes_that_a_file_names_apart_are_also_changed_together():
    found = made(TEXT, ids=(1, Axis("a")), mask=(1, Axis("b")))
    assert (
        found["ids[1]+mask[1]=3"]["mask"].shape == found["ids[1]+mask[1]=3"]["ids"].shape == (1, 3)
    )


def test_an_input_that_the_artifact_dropped_keeps_up_with_the_others():
    assert made(TEXT, ids=(1, Axis("time")))["time=3"]["mask"].shape == (1, 3)


def test_padding_keeps_the_shapes_of_a_static_artifact():
    found = made(TEXT, ids=(1, 6), mask=(1, 6))
    assert found["right padding"]["mask"].tolist() == [[1, 1, 1, 1, 0, 0]]
    assert found["left padding"]["mask"].tolist() == [[0, 0, 1, 1, 1, 1]]
    assert found["left padding"]["ids"].tolist() == [[5, 3, 4, 9, 2, 7]]


def test_a_fixed_batch_of_copies_is_probed_with_distinct_rows():
    rows = made({"x": np.repeat(noise(0, 1, 6), 3, 0)}, x=(3, 6))["distinct rows"]["x"]
    assert len({row.tobytes() for row in rows}) == 3


def test_a_dummy_of_zeros_is_not_what_gets_probed():
    assert made({"x": np.zeros((1, 4), np.float32)}, x=(Axis("n"), 4))["n=3"]["x"].std() > 0


def test_only_real_valued_inputs_are_stressed():
    assert list(stress([TEXT])) == []
    assert [p.name for p in stress([{"x": noise(0, 1, 4)}])] == [
        "silence",
        "very quiet",
        "very loud",
    ]
