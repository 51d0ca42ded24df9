import re
import shutil

import pytest
from huggingface_hub import HfApi, ModelInfo

from exportproof import registry
from exportproof.cache.digests import files_under
from exportproof.cli import main
from exportproof.commands.init import Starter, render
from exportproof.config.schema import Config
from exportproof.config.spelling import read_config
from exportproof.sources import hub
from tests.tasks import tiny

COMMIT = "1234567890" * 4  # YAML would read it as a number


@pytest.fixture
def init(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    return lambda *arguments: main(["init", *arguments])


def only_model(file):
    (model,) = read_config(file)["models"].values()
    return model


def test_config_for_a_folder_names_its_task_and_plans(project, init):
    tiny.distilbert(project.folder / "My Model: #1")
    assert init("My Model: #1") == 0
    assert only_model(project.config)["task"] == "text-classification"
    assert "export/my-model-1/coreml-fp16" in {step.id for step in project.plan().steps}


def test_hub_revision_is_pinned_and_no_weights_are_fetched(project, init, monkeypatch, tmp_path):
    repo, fetched = tiny.sentence_bert(tmp_path / "repo"), []

    def fetch(self, name, target):
        fetched.append(name)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(repo / name, target)

    files = [{"rfilename": name} for name in files_under(repo)]
    info = ModelInfo(id="owner/embedder", sha=COMMIT, siblings=files)
    monkeypatch.setattr(HfApi, "model_info", lambda *_, **__: info)
    monkeypatch.setattr(hub.Snapshot, "fetch", fetch)
    assert init("owner/embedder", "--revision", "v2") == 0
    model = only_model(project.config)
    assert (model["source"], model["revision"]) == ("owner/embedder", COMMIT)
    assert model["task"] == "embedding" and "model.safetensors" not in fetched
    assert list(project.folder.iterdir()) == [project.config]


def test_remote_code_is_pointed_out_but_not_trusted(project, init, capsys):
    tiny.aurora(project.folder / "asr")
    assert init("asr") == 0
    assert only_model(project.config)["task"] == "ctc"
    assert "trust_remote_code" not in only_model(project.config)
    assert "brings code" in capsys.readouterr().out


def test_falling_back_to_tensors_says_what_is_left_unchecked(project, init, capsys):
    tiny.bert(project.folder / "encoder")
    assert init("encoder") == 0 and "nor its accuracy, is checked" in capsys.readouterr().out


def test_function_is_found_from_the_configs_own_folder(project, init):
    project.write("nets.py", "raise SystemExit('init must not run this')")
    assert init("nets.py:build", "-o", "configs/nets.yaml") == 0
    model = only_model(project.folder / "configs/nets.yaml")
    assert (model["source"], model["cases"]) == ("../nets.py:build", "inputs/")


@pytest.mark.parametrize("task", registry.TASKS)
def test_every_suggestion_is_a_valid_setting(project, task):
    text = render(Starter("model", "owner/name", task, COMMIT, has_code=True))
    project.config.write_text(re.sub(r"(?m)^( +)# (?=[\w-]+: )", r"\1", text))
    model = Config.model_validate(read_config(project.config)).models["model"]
    assert model.trust_remote_code and model.cases and "published" in model.artifacts


def test_existing_file_is_replaced_only_by_force(project, init):
    project.write("nets.py", "")
    project.write("config.yaml", "mine")
    assert (init("nets.py:build"), project.config.read_text()) == (2, "mine")
    assert init("nets.py:build", "--force") == 0 and only_model(project.config)["task"] == "tensors"


@pytest.mark.parametrize(
    "arguments", [["./absent"], ["."], ["nets.py"], ["a.py:f", "--revision=x"]]
)
def test_source_that_cannot_be_used_writes_nothing(project, init, capsys, arguments):
    assert init(*arguments) == 2
    assert arguments[0] in capsys.readouterr().err and not project.config.exists()


@pytest.mark.real_model
def test_real_repo_is_pinned_to_its_commit(project, init):
    assert init("microsoft/resnet-50") == 0
    model = only_model(project.config)
    assert model["task"] == "image-classification" and len(model["revision"]) == 40
