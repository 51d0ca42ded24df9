import json
import subprocess
import sys

import pytest
import transformers

from exportproof.errors import ExportproofError
from exportproof.tasks.image_classification import ImageClassification
from tests.project import ROOT
from tests.tasks import tiny


def test_reference_is_timms_own_model_on_timms_own_transforms(tmp_path):
    command = [sys.executable, "-m", "tests.tasks.timm_checkpoint", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {
        "image-classification": [],
        "first": "tench, Tinca tinca",
        "image-embedding": [],
        "tensors": [1, 3, 160, 160],
    }


def test_missing_package_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    tiny.write_json(tmp_path / "config.json", {"architecture": "resnet18", "pretrained_cfg": {}})
    with pytest.raises(ExportproofError, match=r"exportproof\[timm\]"):
        ImageClassification(tmp_path).load()


def test_torchvision_of_another_torch_is_named_as_the_cause(tmp_path, monkeypatch):
    def broken(*_, **__):
        raise ImportError("lazy") from RuntimeError("operator torchvision::nms does not exist")

    monkeypatch.setattr(transformers.AutoModelForImageClassification, "from_pretrained", broken)
    with pytest.raises(ExportproofError, match="built for another torch"):
        ImageClassification(tiny.resnet(tmp_path)).load()
