"""Results of format 1, frozen by freeze.py. If these fail, mend the code and leave the file."""

import json
from pathlib import Path

from exportproof.evidence.archive import opened
from exportproof.evidence.verifying import verify
from tests.report.examples import exportproof

FROZEN = Path(__file__).with_name("format-1.tar.gz")
ON_EACH_HOST = {
    "sentiment": [
        ("onnx/onnxruntime", "pass", "native"),
        ("coreml-fp16/coreml", "unavailable", None),
        ("coreml-fp16/coreml-emulated", "fail", "emulated"),
    ],
    "asr": [("onnx/onnxruntime", "pass", "native")],
    "worded": [("sound/python", "pass", "native"), ("broken/python", "error", None)],
}


def keys(value, at=""):
    if isinstance(value, dict):
        return {f"{at}.{key}" for key in value}.union(
            *(keys(v, f"{at}.{k}") for k, v in value.items())
        )
    return set().union(*(keys(item, at) for item in value)) if isinstance(value, list) else set()


def test_they_verify_with_the_same_verdicts():
    with opened(FROZEN) as results:
        outcome = verify(results)
    assert outcome.problems == []
    found = [(row.port, row.verdict, row.execution) for row in outcome.report.summary.rows]
    assert found == [row for rows in ON_EACH_HOST.values() for row in rows * 2]


def test_they_can_be_compared_bundled_and_reported_again_with_every_field(tmp_path, capsys):
    assert exportproof(capsys, "bundle", FROZEN, "-o", tmp_path / "again.tar.gz")[0] == 0
    assert exportproof(capsys, "merge", FROZEN, FROZEN, "-o", tmp_path / "new")[0] == 0
    assert exportproof(capsys, "compare", FROZEN, tmp_path / "new")[0] == 0
    with opened(FROZEN) as results:
        # Their study has every runtime's options on every row.
        for name in ("summary.json", "study.json"):
            old, new = (json.loads((at / name).read_text()) for at in (results, tmp_path / "new"))
            assert keys(old) <= keys(new)
    merged = verify(tmp_path / "new")
    assert merged.problems == []
    found = [(row.port, row.verdict, row.execution) for row in merged.report.summary.rows]
    assert found == [row for rows in ON_EACH_HOST.values() for row in rows * 2]
