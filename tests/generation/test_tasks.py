"""Choosing the two tasks that generate, their settings, and their cases."""

import numpy as np
import pytest
from tokenizers.normalizers import Lowercase

from exportproof.cases.case import Case
from exportproof.cases.reading import read_cases
from exportproof.cli import main
from exportproof.errors import ExportproofError
from exportproof.fixtures.decoders import layout_of
from exportproof.fixtures.generation import OnePass
from exportproof.records.fixtures import FORCED, Sample
from exportproof.sources.specs import ModelSpec
from exportproof.tasks.loading import make_task
from exportproof.tasks.source import Source
from tests.generation import checkpoints
from tests.tasks.direct import source_of

TEXT = {"source": "owner/name", "task": "text-generation"}


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    return make_task("text-generation", checkpoints.decoder(tmp_path_factory.mktemp("chat")))


@pytest.mark.parametrize(("build", "task"), checkpoints.MODELS.values(), ids=checkpoints.MODELS)
def test_init_chooses_the_task(project, monkeypatch, build, task):
    build(project.folder / "net")
    monkeypatch.chdir(project.folder)
    assert main(["init", "net"]) == 0
    assert f"task: {task}" in project.config.read_text()
    exports = {step.name for step in project.plan().steps if step.kind == "export"}
    assert exports >= {"net/onnx", "net/coreml-fp16"}


def test_config_with_no_task_keeps_its_meaning_and_is_told_of_the_better_one(project):
    checkpoints.decoder(project.folder / "net")
    project.configure({"m": {"source": "./net"}})
    project.update({"checkpoint"})
    source = Source(ModelSpec(None), project.results / "m/checkpoint")
    assert source.task_name == "tensors"
    assert "Write `task: text-generation`" in source.task.warnings[0]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (TEXT | {"max_new_tokens": 0}, "must be greater than 0"),
        (TEXT | {"task": "ctc", "max_new_tokens": 4}, "max_new_tokens"),
        (TEXT | {"task": "ctc", "gates": {"max_mean_kl": 1}}, "applies only to the task text-gen"),
        (TEXT | {"outputs": {"logits": {"ignore": True}}}, "outputs does not apply"),
        (TEXT | {"artifacts": {"a": {"format": "gguf"}}}, "cannot be checked as a model that"),
        (TEXT | {"artifacts": {"a": {"format": "coreml", "precision": "fp32"}}}, "only in FP16"),
        (TEXT | {"artifacts": {"a": {"path": "empty"}}}, "has no decoder in ONNX or Core ML"),
        (TEXT | {"task": "speech-to-text", "artifacts": {"a": {"format": "mlx"}}}, "needs `task"),
    ],
)
def test_setting_that_cannot_work_is_refused(project, model, message):
    project.write("empty/notes.txt", "")
    project.configure({"m": model})
    with pytest.raises(ExportproofError, match=message):
        project.plan()


def test_messages_go_through_the_chat_template(chat):
    case = Case("a", fields={"messages": [{"role": "user", "content": "Hi"}]})
    ids = chat.encode(case, None).inputs["input_ids"][0]
    assert chat.tokenizer.decode(ids) == "<s>user: Hi</s><s>assistant:"


def test_empty_text_starts_from_the_first_token(chat):
    assert chat.encode(Case("a", text=""), None).inputs["input_ids"].tolist() == [[1]]


@pytest.mark.parametrize("fields", [{}, {"messages": []}, {"messages": [{"role": "user"}]}])
def test_case_with_no_prompt_is_refused_by_its_line(chat, fields):
    with pytest.raises(ExportproofError, match=r"cases\.jsonl, line 3.*`messages`"):
        chat.encode(Case("odd", fields=fields, origin="cases.jsonl, line 3"), None)


def test_table_can_hold_conversations(chat, project):
    table = 'Name,Messages\na,"[{""role"": ""user"", ""content"": ""Hi, you""}]"\n'
    (case,) = read_cases(project.write("cases.csv", table))
    assert chat.encode(case, None).notes["text"] == "<s>user: Hi, you</s><s>assistant:"


def test_port_may_tokenise_as_the_sources_own_file_does_and_in_no_other_way(tmp_path):
    task = make_task("text-generation", checkpoints.decoder(tmp_path))
    by_file = task.tokenizer("Hi")["input_ids"]
    task.tokenizer.backend_tokenizer.normalizer = Lowercase()  # as transformers may replace a part
    sample = Sample("a", "case", "", notes=task.encode(Case("a", text="Hi"), None).notes)
    assert sample.is_tokenised_as(by_file) and by_file != sample.notes["token_ids"]
    assert not sample.is_tokenised_as(by_file[::-1])


@pytest.mark.parametrize(("kind", "counts_padding"), [("gpt2", True), ("opt", False)])
def test_padding_may_count_as_positions_only_if_the_source_counts_it(
    tmp_path, kind, counts_padding
):
    source = source_of(checkpoints.decoder(tmp_path / "net", kind), "text-generation")
    prompt = {"input_ids": np.array([[0, 0, 7, 8]]), "attention_mask": np.array([[0, 0, 1, 1]])}
    reference = OnePass(source, layout_of(None, prompt, source.task.decoding(source.module)))
    answers = reference.answers(prompt | {FORCED: np.array([[9, 10]])})
    is_other = not np.allclose(answers.outputs["logits"], answers.others[0]["logits"], atol=1e-4)
    assert is_other == reference.counts_padding == counts_padding


def test_longrope_is_checked_up_to_where_its_angles_change(tmp_path):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    settings = {"rope_parameters": rope, "original_max_position_embeddings": 40}
    source = source_of(checkpoints.decoder(tmp_path / "net", "phi3", **settings), "text-generation")
    assert source.task.decoding(source.module).context == 40
