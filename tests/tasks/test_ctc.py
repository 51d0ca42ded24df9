import itertools
import json
import shutil

import numpy as np
import pytest
import sentencepiece

from exportproof.errors import ExportproofError
from exportproof.judge.gates import DEFAULTS
from exportproof.records.verdicts import Answer
from exportproof.tasks import Pair
from exportproof.tasks.ctc import Ctc
from tests.tasks import tiny
from tests.tasks.direct import Trial, declaring, source_of, trace_to_onnx


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return tiny.aurora(tmp_path_factory.mktemp("ctc") / "aurora")


@pytest.fixture(scope="module")
def aurora(checkpoint):
    return source_of(checkpoint, trust_remote_code=True)


def publish(source, folder):
    """A port as AuroraASR's are published, and one whose classes are off by one."""
    task, module = source.task, source.module.requires_grad_(False)
    features = task.encode(task.cases()[0], 32_000).inputs["input_features"]
    inputs = {"acoustic_input": features}
    for name, shift in (("sound", 0), ("damaged", 1)):

        def port(x, shift=shift):
            return module(x).logits.roll(shift, -1)

        trace_to_onnx(port, inputs, ["scores"], folder / f"{name}.onnx")
    logits = source.run({"input_features": features})["logits"]
    np.savez(folder / "fixture.npz", **inputs, reference_logits=logits)
    shutil.copy(task.checkpoint / "bpe256.model", folder)
    return logits


def by_sentencepiece(model, logits):
    ids = [int(c) - 1 for c, _ in itertools.groupby(logits[0].argmax(-1)) if c != 0]
    pieces = sentencepiece.SentencePieceProcessor(str(model)).id_to_piece(ids)
    return " ".join("".join(pieces).replace("▁", " ").split())


def answer(classes, port=None, count=5, label=None, **notes):
    reference, given = (np.eye(count)[np.array([c])] for c in (classes, port or classes))
    notes = {"blank": 0, "pieces": [" a", "b", " c", "d"], "piece_offset": None} | notes
    return Ctc().compare(
        Pair({}, {"logits": reference}, {"logits": given}, label, notes, DEFAULTS["fp32"], {})
    )


def test_aurora_through_snakemake_passes_a_sound_port_and_fails_a_damaged_one(project, aurora):
    publish(aurora, project.folder)
    artifacts = {"ours": {"format": "onnx", "dynamic": True}, "damaged": {"path": "damaged.onnx"}}
    source = str(aurora.task.checkpoint.resolve())
    model = {"source": source, "trust_remote_code": True, "artifacts": artifacts}
    project.configure({"asr": model}, backends=["onnxruntime"])
    outcome = project.snakemake()
    assert outcome.status == 1
    assert outcome.verdicts == {"asr/ours/onnxruntime": "pass", "asr/damaged/onnxruntime": "fail"}
    sound, damaged = outcome.row("asr/ours/onnxruntime"), outcome.row("asr/damaged/onnxruntime")
    assert sound["metrics"]["transcripts_equal"] == 1
    assert sound["metrics"]["wer"] == sound["metrics"]["reference_wer"] > 0
    assert any("the transcript is" in reason for reason in damaged["reasons"])


def test_published_port_is_checked_against_its_stored_outputs(project, aurora):
    logits = publish(aurora, project.folder)
    model = {
        "task": "ctc",
        "reference": "fixture.npz",
        "sentencepiece": "bpe256.model",
        "artifacts": {name: {"path": f"{name}.onnx"} for name in ("sound", "damaged")},
    }
    project.configure({"asr": model}, backends=["onnxruntime"])
    outcome = project.compute()
    assert outcome.verdicts == {"asr/sound/onnxruntime": "pass", "asr/damaged/onnxruntime": "fail"}
    parity = json.loads(
        (project.results / outcome.row("asr/sound/onnxruntime")["record"]).read_text()
    )
    wanted = by_sentencepiece(project.folder / "bpe256.model", logits)
    assert parity["samples"][0]["answer"]["port"] == wanted != ""


def test_sentencepiece_model_is_found_by_the_checkpoints_config(aurora, checkpoint):
    trial = Trial(aurora)
    trial.judge()
    case = trial.cases[0]
    wanted = by_sentencepiece(checkpoint / "bpe256.model", trial.reference(case)["logits"])
    assert trial.results[case.name].answer.reference == wanted


@pytest.mark.parametrize("frames", [100, 301, 700])
def test_audio_is_cut_or_padded_to_a_ports_frames(aurora, frames):
    trial = Trial(aurora, declaring(input_features=(1, frames, 80), attention_mask=(1, frames)))
    assert {trial.inputs(case)["input_features"].shape for case in trial.cases} == {(1, frames, 80)}
    assert len(trial.cases) == 3
    cuts = [case.cut for case in trial.cases]
    assert all(cuts) if frames == 100 else not all(cuts)


def test_remote_code_runs_only_when_trusted(checkpoint, tmp_path):
    copy = shutil.copytree(checkpoint, tmp_path / "copy")
    with (copy / "aurora_code.py").open("a") as code:
        code.write(f"\nopen({str(tmp_path / 'ran')!r}, 'w').close()\n")
    task = Ctc(copy)
    for load in (task.load, lambda: task.extractor):
        with pytest.raises(ExportproofError, match="trust_remote_code: true"):
            load()
    assert not (tmp_path / "ran").exists()


def test_code_from_another_repo_is_refused_as_it_is_not_pinned(checkpoint, tmp_path):
    config = shutil.copytree(checkpoint, tmp_path / "copy") / "config.json"
    config.write_text(config.read_text().replace("aurora_code.", "some/repo--aurora_code."))
    with pytest.raises(ExportproofError, match="another repo, some/repo,"):
        Ctc(config.parent, trust_remote_code=True).load()


@pytest.mark.parametrize(
    ("classes", "count", "notes", "text"),
    [
        ([1, 1, 0, 2, 0, 2, 3, 4], 5, {}, "abb cd"),
        ([1, 2, 0, 3], 4, {}, "b cd"),  # the blank is piece 0 itself
        ([0, 4, 1, 4, 2], 5, {"blank": 4}, "ab c"),
        ([2, 3], 5, {"piece_offset": 2}, "ab"),
        ([1, 0, 3], 5, {"pieces": [], "piece_offset": 0}, "<1><3>"),
    ],
)
def test_greedy_transcript_follows_the_blank_and_the_offset(classes, count, notes, text):
    assert answer(classes, count=count, **notes).reference == text


def test_blank_beyond_the_classes_is_refused():
    with pytest.raises(ExportproofError, match="blank_id"):
        answer([1], blank=5)


def test_same_transcript_by_other_frames_is_equal():
    assert answer([1, 1, 0, 3], port=[1, 0, 3, 3]).problems == ()


def test_word_error_rate_weighs_cases_by_their_words():
    answers = [answer([1, 3], port=[1, 0], label="A, c!"), answer([1], label="a")]
    metrics, _ = Ctc().summarise(answers)
    assert (metrics["wer"], metrics["reference_wer"]) == (pytest.approx(1 / 3), 0)


def test_clip_that_was_cut_has_no_word_error_rate():
    assert "wer" not in answer([1], label="a c", whole=False).metrics


def test_empty_transcripts_prove_nothing():
    assert "prove nothing" in Ctc().summarise([Answer("", "")])[1][0]
