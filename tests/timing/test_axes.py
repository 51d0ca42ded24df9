import json

import pytest

from exportproof.errors import ExportproofError
from exportproof.signature import Axis, Input
from exportproof.tasks.seeded import seeded_inputs
from tests.timing.codec import META


def shapes(axes, **declared):
    signature = tuple(
        Input(name, "float32", tuple(Axis(a) if isinstance(a, str) else a for a in shape))
        for name, shape in declared.items()
    )
    return {name: array.shape for name, array in seeded_inputs(signature, axes, 0).items()}


def fixtures(project, meta=META, **model):
    for name in ("ssl", "ssl_quant", "decode"):
        project.write(f"codec/{name}.onnx", "")
    project.write("codec/meta.json", json.dumps(meta))
    project.configure({"m": {"artifacts": "codec", **model}}, backends=["onnxruntime"])
    return {s.name: s.spec for s in project.plan().steps if s.kind == "fixture"}


def test_an_axis_takes_the_number_of_its_name_in_meta_json(project):
    axes = fixtures(project)["m/ssl"].axes
    assert shapes(axes, a=[1, "ssl_in_16k"], b=["enc_tokens*downsample_factor"], c=["2*chunk"]) == {
        "a": (1, 7680),
        "b": (24,),
        "c": (20,),
    }


def test_a_graph_and_its_variants_get_their_own_sizes(project):
    specs = fixtures(
        project,
        axes={"T": 3, "ssl/T": "ssl_in_16k / wavlm_hop"},
        workloads={"long": {"axes": {"decode/T": "dec_tokens × 2"}}},
    )
    assert [specs[f"m/{name}"].axes["T"] for name in ("ssl", "ssl_quant", "decode")] == [24, 24, 3]
    assert specs["m/decode"].workloads["long"].axes == {"T": 28}
    assert specs["m/ssl"].workloads["long"].axes == {}


def test_a_star_overrides_a_chance_match_with_meta_json(project):
    axes = fixtures(project, axes={"ssl/*": "ssl_in_16k"})["m/ssl"].axes
    assert shapes(axes, audio=[1, "chunk"], mask=["chunk"]) == {"audio": (1, 7680), "mask": (7680,)}


@pytest.mark.parametrize(
    ("axes", "shape", "message"),
    [
        ({}, [1, "T"], "Axis 1 of the input x .* nothing gives its size"),
        ({"*": 9}, ["B", "T"], "could be that of B or T"),
        ({"*": 9}, ["", ""], "could be that of x.0 or x.1"),
        ({"*": 9}, ["batch_size", 4], "Axis 0 .* nothing gives its size"),
        ({"T": 9}, ["T/2"], "nothing gives its size"),
    ],
)
def test_an_axis_is_never_guessed(axes, shape, message):
    with pytest.raises(ExportproofError, match=message):
        shapes(axes, x=shape)


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({"T": "dec_token"}, r'axes\.T is "dec_token".*Did you mean "dec_tokens"'),
        ({"T": "chunk / 3"}, "comes to 3.33333"),
        ({"T": "chunk + 1"}, "is no product"),
        ({"T": "chunk / 0"}, "greater than 0"),
        ({"T": 0}, "greater than 0"),
        ({"T": 1.5}, "whole number"),
        ({"decoder/*": 4}, 'Did you mean "decode"'),
    ],
)
def test_a_size_that_cannot_be_worked_out_is_refused(project, axes, message):
    with pytest.raises(ExportproofError, match=message):
        fixtures(project, axes=axes)


def test_two_folders_that_disagree_give_no_size(project):
    for name, size in (("a", 4), ("b", 5)):
        project.write(f"{name}/g.onnx", "")
        project.write(f"{name}/meta.json", json.dumps({"T": size, "batch": 1}))
    project.configure({"m": {"artifacts": {n: {"path": f"{n}/g.onnx"} for n in "ab"}}})
    assert [s.spec.axes for s in project.plan().steps if s.kind == "fixture"] == [{"batch": 1}] * 2
