"""Which files make up a port that generates, and what each of their inputs is taken for."""

import numpy as np
import pytest

from exportproof.errors import ExportproofError
from exportproof.exporting.folders import graph_files, main_port
from exportproof.fixtures.decoders import layout_of
from exportproof.records.artifacts import Artifact, Inspection
from exportproof.signature import Axis, Input
from exportproof.tasks.protocol import Decoding

DECODING = Decoding(8, 512, None, None, 1000, 9, 2, 16, 0, (), (), (), None)
TEXT = dict.fromkeys(("input_ids", "attention_mask"), np.ones((1, 3), int))
ANY = Axis("batch"), Axis("tokens")
CACHED = {"input_ids": ANY, "past_key_values.0.key": (ANY[0], 2, Axis("past"), 16)}
HUB_FOLDER = [
    f"{part}{variant}.onnx"
    for part in (
        "encoder_model",
        "decoder_model",
        "decoder_with_past_model",
        "decoder_model_merged",
    )
    for variant in ("", "_int8")
] + ["decoder_model_merged_q4.onnx"]


def layout(inputs, outputs=("logits", "present.0.key"), example=TEXT, states=()):
    signature = tuple(Input(name, "int64", shape) for name, shape in inputs.items())
    inspection = Inspection(signature, outputs, states=states)
    return layout_of(Artifact("onnx", "fp32", "m.onnx", inspection=inspection), example, DECODING)


def test_every_input_of_a_decoder_gets_its_values_and_the_cache_comes_back():
    more = {"attention_mask": ANY, "position_ids": ANY, "cache_position": ANY[1:]}
    driver, calls = layout(CACHED | more | {"num_logits_to_keep": ()}).driver, []

    def call(graph, inputs):
        calls.append({name: array.tolist() for name, array in inputs.items()})
        return {"logits": np.zeros((1, 1, 9)), "present.0.key": np.array([len(calls)])}

    prompt = {"input_ids": np.array([[0, 4, 5]]), "attention_mask": np.array([[0, 1, 1]])}
    driver(call, prompt | {"forced_ids": np.array([[6, 7]]), "free_tokens": 0, "piece": 0})
    assert calls[0]["position_ids"] == [[0, 0, 1]]
    assert calls[1] == {
        "input_ids": [[6]],
        "past_key_values.0.key": [1],
        "attention_mask": [[0, 1, 1, 1]],
        "position_ids": [[2]],
        "cache_position": [3],
        "num_logits_to_keep": 1,
    }


@pytest.mark.parametrize(
    ("declared", "state", "context"),
    [(None, (1, 1, 2, 100, 16), 100), (None, (1, 1, 100, 2, 16), 512), (300, (1, 2, 100, 16), 300)],
)
def test_state_sets_the_context_only_if_it_is_understood_and_no_input_does(
    declared, state, context
):
    mask = (1, 1, Axis("q"), Axis("end", 1, declared))
    inputs = {"inputIds": (1, Axis("q", 1, 64)), "causalMask": mask}
    found = layout(inputs, ("logits",), states=(Input("keyCache", "float16", state),))
    assert (found.driver.cache, found.context, found.driver.most) == (
        "state",
        context,
        {"main": 64},
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([CACHED | {"temperature": (1,)}], 'The input "temperature" of the port is not understood'),
        ([CACHED, ("logits",)], 'The input "past_key_values.0.key" of the port is not understood'),
        ([CACHED | {"past_key_values.0.key": (1, 2, 64, 16)}], "needs one axis that grows"),
        ([CACHED | {"input_ids": (1, 8)}], "a step needs one token"),
        ([CACHED | {"attention_mask": (1, 2)}], "too few to try a cache"),
        ([{"attention_mask": ANY}], "takes no input_ids"),
        ([CACHED, ("a", "b", "present.0.key")], 'gives a, b, and no "logits"'),
        ([CACHED, ("logits",), TEXT | {"decoder_input_ids": 0}], "is only one of them"),
    ],
)
def test_layout_that_is_not_understood_is_refused_by_name(arguments, message):
    with pytest.raises(ExportproofError, match=message):
        layout(*arguments)


def test_folder_stands_for_its_plain_merged_decoder_and_is_unclear_without_one():
    assert main_port(HUB_FOLDER) == "decoder_model_merged.onnx"
    assert main_port(["model_q4.onnx", "model_int8.onnx"]) is None
    assert main_port(HUB_FOLDER, "int4") is None
    assert main_port(HUB_FOLDER[:8:2], "fp16") == "decoder_model_merged.onnx"


@pytest.mark.parametrize(
    ("name", "beside"),
    [
        ("decoder_model_merged_int8", ["encoder_model_int8"]),
        ("decoder_model_merged_q4", ["encoder_model"]),
        ("decoder_model", ["encoder_model", "decoder_with_past_model"]),
    ],
)
def test_decoder_goes_with_the_files_of_its_variant(name, beside):
    files = graph_files(f"{name}.onnx", HUB_FOLDER).values()
    assert set(files) == {f"{stem}.onnx" for stem in (name, *beside)}
