import json
import shutil

from tests.tasks import tiny


def test_a_ports_own_tokenizer_must_give_the_sources_ids(project):
    tiny.distilbert(project.folder / "checkpoint")
    project.configure(
        {"m": {"source": "checkpoint", "artifacts": {"a": {"format": "onnx"}}}},
        backends=["onnxruntime"],
    )
    assert project.compute().status == 0
    for name in ("sound", "wrong"):
        (project.folder / name).mkdir()
        shutil.copy(project.results / "m/artifacts/a/model.onnx", project.folder / name)
        shutil.copy(project.folder / "checkpoint/tokenizer.json", project.folder / name)
    wrong = project.folder / "wrong/tokenizer.json"
    wrong.write_text(json.dumps({**json.loads(wrong.read_text()), "normalizer": None}))

    artifacts = {name: {"path": f"{name}/model.onnx"} for name in ("sound", "wrong")}
    project.configure(
        {"m": {"source": "checkpoint", "artifacts": artifacts}}, backends=["onnxruntime"]
    )
    outcome = project.compute()
    assert outcome.verdicts == {"m/sound/onnxruntime": "pass", "m/wrong/onnxruntime": "fail"}
    assert "the artifact's own tokenizer gives" in outcome.row("m/wrong/onnxruntime")["reasons"][0]
