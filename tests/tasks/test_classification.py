import numpy as np
import pytest
import transformers
from PIL import Image

from exportproof.errors import ExportproofError
from exportproof.judge.gates import DEFAULTS
from exportproof.tasks import Case, Pair
from exportproof.tasks.image_classification import ImageClassification
from exportproof.tasks.text_classification import TextClassification
from tests.tasks import tiny
from tests.tasks.direct import Trial, declaring, source_of

LABELS = {"0": "NEGATIVE", "1": "Positive", "2": "tabby, tabby cat"}


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return tiny.distilbert(tmp_path_factory.mktemp("text") / "checkpoint")


def compare(reference, port=None, label=None, task=TextClassification, **notes):
    sides = ({"logits": np.array([side], np.float32)} for side in (reference, port or reference))
    return task().compare(Pair({}, *sides, label, {"labels": LABELS} | notes, DEFAULTS["fp32"], {}))


def test_another_top_label_is_named():
    problem = compare([2, 1, 0], [1, 2, 0]).problems[0]
    assert problem == 'the top label is "Positive", where the reference has "NEGATIVE"'


def test_near_tie_of_the_reference_is_no_other_label():
    assert compare([1, 1 + 1e-7, 0], [1 + 1e-6, 1, 0]).problems == ()


def test_independent_labels_are_compared_by_sigmoid():
    shifted = {"reference": [2, 1, 0], "port": [3, 2, 1]}
    assert compare(**shifted).problems == ()
    assert "a probability is off by 0.231" in compare(**shifted, independent=True).problems[0]


def test_single_logit_is_a_score_without_a_label():
    answer = compare([1.5], label="0")
    assert (answer.port, list(answer.metrics)) == ("1.5", ["max_probability_error"])


@pytest.mark.parametrize(
    ("label", "accuracy"),
    [
        ("1", 1),
        ("1.0", 1),
        (" POSITIVE", 1),
        ("0.0", 0),
        ("tabby cat", 0),
        ("1.5", None),
        ("x", None),
    ],
)
def test_label_names_a_class_or_says_nothing_of_accuracy(label, accuracy):
    assert compare([0, 1, 0], label=label).metrics.get("accuracy") == accuracy


def test_class_name_that_is_a_number_comes_before_the_index():
    assert compare([1, 0], label="1.0", labels={"0": "1", "1": "2"}).metrics["accuracy"] == 1


def test_top_five_are_reported_for_both_sides():
    reference, port = [9, 8, 7, 6, 5, 4, 3], [9, 8, 7, 6, 4, 5, 3]
    metrics = compare(reference, port, "4", ImageClassification).metrics
    assert (metrics["labels_equal"], metrics["top5_overlap"]) == (1, 0.8)
    assert (metrics["top5_accuracy"], metrics["reference_top5_accuracy"]) == (0, 1)


def test_text_is_padded_or_cut_to_a_ports_length_and_the_cut_recorded(checkpoint):
    shapes = dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), (2, 24))
    trial = Trial(source_of(checkpoint), declaring(**shapes))
    cases = {case.name: case for case in trial.cases}
    assert len(cases) == 9
    assert {n: a.shape for n, a in trial.inputs(cases["empty"]).items()} == shapes
    assert cases["too-long"].cut.endswith("to 24 tokens") and cases["one-word"].cut is None


def test_second_text_of_a_pair_reaches_the_model(checkpoint):
    task = TextClassification(checkpoint)
    ids = task.encode(Case("", "a", fields={"text_pair": "b"}), None).inputs["input_ids"]
    assert task.tokenizer.convert_ids_to_tokens(ids[0]) == ["[CLS]", "a", "[SEP]", "b", "[SEP]"]


def test_length_beyond_the_models_is_refused(checkpoint):
    with pytest.raises(ExportproofError, match="160 tokens at most"):
        TextClassification(checkpoint).encode(Case("", "a"), 161)


def test_short_decoder_without_special_tokens_takes_the_built_in_cases(tmp_path):
    vocab = {piece: index for index, piece in enumerate(["<|endoftext|>", "Ġ", *tiny.LETTERS])}
    config = transformers.GPT2Config(vocab_size=28, n_embd=8, n_layer=1, n_head=2, n_positions=40)
    tokenizer = transformers.GPT2Tokenizer(vocab=vocab, merges=[])
    tiny.save(tmp_path / "m", lambda: transformers.GPT2ForSequenceClassification(config), tokenizer)
    source = source_of(tmp_path / "m")
    assert source.task.default_length == 40
    assert len(Trial(source).cases) == 9
    assert list(source.task.dynamic_axes({"input_ids": None})["input_ids"]) == [1]


def test_checkpoint_without_a_tokenizer_is_not_fed_unknown_words(tmp_path):
    folder = tiny.distilbert(tmp_path / "bare")
    for file in folder.glob("tokenizer*"):
        file.unlink()
    assert source_of(folder).task_name == "tensors"
    with pytest.raises(ExportproofError, match="has no tokenizer"):
        TextClassification(folder).encode(Case("", "a"), None)


def test_head_that_the_checkpoint_lacks_is_a_warning(tmp_path):
    trial = Trial(source_of(tiny.bert(tmp_path / "encoder"), "text-classification"))
    assert "such as classifier.bias, so they were drawn at random" in trial.fixture.warnings[0]


def test_picture_is_prepared_as_the_checkpoints_processor_says(tmp_path):
    Image.new("L", (90, 3), 255).save(tmp_path / "white.png")
    task = ImageClassification(tiny.resnet(tmp_path / "resnet"))
    pixels = task.encode(Case("", image=tmp_path / "white.png"), None).inputs["pixel_values"]
    np.testing.assert_allclose(pixels, np.ones((1, 3, 32, 32)), atol=1e-6)
