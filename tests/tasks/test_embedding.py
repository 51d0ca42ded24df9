import json

import numpy as np
import pytest
import torch
import transformers

from exportproof.errors import ExportproofError
from exportproof.tasks import Case
from exportproof.tasks.embedding_pooling import modes_of, pool
from exportproof.tasks.seeded import Sizes
from tests.tasks import tiny
from tests.tasks.direct import Trial, declaring, source_of

TOKENS, POOLED = "last_hidden_state", "sentence_embedding"


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    checkpoint = tiny.sentence_bert(tmp_path_factory.mktemp("embedding") / "checkpoint")
    names = ("input_ids", "token_type_ids", "attention_mask")
    return Trial(source_of(checkpoint), declaring(**dict.fromkeys(names, (1, 64))))


def embed(checkpoint, text="the film"):
    source = source_of(checkpoint)
    return source.run(source.task.encode(Case("", text), None).inputs)


@pytest.mark.parametrize("xp", [np, torch])
@pytest.mark.parametrize(
    ("mode", "left_padded", "right_padded"),
    [
        ("cls", -2, 9),
        ("max", 4, 9),
        ("mean", 1, 3.5),
        ("mean_sqrt_len_tokens", 2 / 2**0.5, 7 / 2**0.5),
        ("weightedmean", (-2 + 2 * 4) / 3, (9 + 2 * -2) / 3),
        ("lasttoken", 4, -2),
    ],
)
def test_pooling_leaves_out_padding_on_either_side(xp, mode, left_padded, right_padded):
    tokens, mask = xp.asarray([[[9.0], [-2], [4]]] * 2), xp.asarray([[0.0, 1, 1], [1, 1, 0]])
    pooled = pool(xp, tokens, mask, [mode])
    np.testing.assert_allclose(pooled, [[left_padded], [right_padded]], rtol=1e-6)


def test_pooling_modes_are_read_in_both_forms_and_never_guessed():
    flags = {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}
    assert (modes_of(flags), modes_of({"pooling_mode": "max"})) == (["cls", "mean"], ["max"])
    for config in ({}, {"pooling_mode": "median"}):
        with pytest.raises(ExportproofError, match="pooling config"):
            modes_of(config)


def test_pooled_vector_goes_through_the_checkpoints_own_stages(tmp_path):
    cls = {"pooling_mode_cls_token": True}
    folder = tiny.sentence_bert(tmp_path / "m", cls, dense=True, transformer="0_Transformer")
    outputs, dense = embed(folder), torch.load(folder / "2_Dense/pytorch_model.bin")
    weight, bias = (dense[f"linear.{name}"].numpy() for name in ("weight", "bias"))
    wanted = np.tanh(outputs[TOKENS][:, 0] @ weight.T + bias)
    np.testing.assert_allclose(outputs[POOLED], wanted / np.linalg.norm(wanted), atol=1e-6)


def test_encoder_of_an_encoder_decoder_is_mean_pooled(tmp_path):
    config = transformers.T5Config(vocab_size=70, d_model=8, d_kv=4, d_ff=8, num_layers=1)
    tiny.save(tmp_path / "t5", lambda: transformers.T5EncoderModel(config), tiny.word_pieces())
    source = source_of(tmp_path / "t5", "embedding")
    outputs = source.run({name: np.ones((1, 3), int) for name in ("input_ids", "attention_mask")})
    np.testing.assert_allclose(outputs[POOLED], outputs[TOKENS].mean(1), atol=1e-6)


def test_stage_that_is_not_covered_is_refused_by_name(tmp_path):
    modules = tiny.sentence_bert(tmp_path / "m") / "modules.json"
    modules.write_text(modules.read_text().replace("models.Normalize", "models.LSTM"))
    assert source_of(modules.parent).task_name == "tensors"
    with pytest.raises(ExportproofError, match="LSTM stage"):
        source_of(modules.parent, "embedding").task.load()


def test_text_is_cut_where_sentence_transformers_cuts_it(trial):
    assert trial.source.task.encode(Case("", "a " * 200), None).cut == "cut from 202 to 144 tokens"


@pytest.mark.parametrize(
    "names",
    [{TOKENS: TOKENS}, {"token_embeddings": TOKENS, POOLED: POOLED}, {"var_812": POOLED}],
)
def test_port_may_give_tokens_the_pooled_vector_or_both(trial, names):
    problems, metrics = trial.judge(lambda out, _: {new: out[old] for new, old in names.items()})
    assert problems == [] and metrics["min_pooled_cosine"] == pytest.approx(1)
    assert trial.judge(lambda out, _: {new: -out[old] for new, old in names.items()})[0]


def test_berts_pooler_is_not_taken_for_the_embedding(trial):
    assert trial.judge(lambda o, _: {TOKENS: o[TOKENS], "pooler_output": -o[POOLED]})[0] == []


@pytest.mark.parametrize("names", [[POOLED], ["embedding"], ["first", "second"]])
def test_right_tokens_do_not_excuse_a_wrong_pooling(trial, names):
    problems, _ = trial.judge(
        lambda o, _: {TOKENS: o[TOKENS], **dict.fromkeys(names, o[TOKENS][:, 0])}
    )
    assert problems and all(POOLED in problem for problem in problems)


@pytest.mark.parametrize("name", [POOLED, "embedding"])
@pytest.mark.parametrize("axes", [1, (1, 2)])
def test_pooled_vector_with_axes_of_one_is_checked_too(trial, name, axes):
    def giving(sign):
        return lambda o, _: {"tokens": o[TOKENS], name: np.expand_dims(sign * o[POOLED], axes)}

    assert trial.judge(giving(1))[0] == []
    problems, _ = trial.judge(giving(-1))
    assert problems and all(POOLED in problem for problem in problems)


@pytest.mark.parametrize(
    ("mode", "side", "is_fair"),
    [("cls", "right", False), ("cls", "left", True), ("mean", "right", True)],
)
def test_left_padding_is_unfair_only_where_it_never_occurs_and_versions_differ(
    tmp_path, mode, side, is_fair
):
    folder = tiny.sentence_bert(tmp_path / "m", {"pooling_mode": mode})
    tiny.write_json(
        folder / "sentence_bert_config.json", {"tokenizer_args": {"padding_side": side}}
    )
    task = source_of(folder).task
    unfair = task.extras(task.cases()[0], None, Sizes()).unfair
    assert (unfair({"attention_mask": np.array([[0, 1, 1]])}) is None) == is_fair
    assert unfair({"attention_mask": np.array([[1, 1, 0]])}) is None


def test_port_without_an_embedding_fails(trial):
    assert "is missing" in trial.judge(lambda o, _: {"score": o[POOLED][:, 0]})[0][0]


def test_padded_tokens_may_hold_anything(trial):
    def port(outputs, inputs):
        return {TOKENS: np.where(inputs["attention_mask"][..., None], outputs[TOKENS], 7)}

    problems, metrics = trial.judge(port)
    assert problems == [] and metrics["min_token_cosine"] == pytest.approx(1)


def test_min_cosine_holds_for_every_single_token(trial):
    def port(outputs, inputs):
        if inputs["attention_mask"].all():
            outputs[TOKENS][0, 5] = np.roll(outputs[TOKENS][0, 5], 1)
        return {TOKENS: outputs[TOKENS]}

    assert trial.judge(port, "int8")[0] == []
    assert "a token has a cosine of" in trial.judge(port, "int8", min_cosine=0.9)[0][0]


def test_exports_give_the_pooled_vector_on_onnx_and_core_ml(project):
    every = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
    tiny.sentence_bert(project.folder / "model", {"pooling_mode": every})
    artifacts = {"onnx": {"format": "onnx", "dynamic": True}, "coreml": {"format": "coreml"}}
    model = {"source": "model", "artifacts": artifacts, "length": 32}
    project.configure({"e": model}, backends=["onnxruntime", "coreml-emulated"])
    outcome = project.compute()
    assert outcome.verdicts == {"e/onnx/onnxruntime": "pass", "e/coreml/coreml-emulated": "pass"}
    for row in outcome.summary["rows"]:
        first = json.loads((project.results / row["record"]).read_text())["samples"][0]
        assert [output["name"] for output in first["outputs"]] == [TOKENS, POOLED]
