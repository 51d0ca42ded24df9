"""Exact or approximate: told by a row's outputs, or by each module's own rounding."""

import json
import shutil

import pytest
import torch

from exportproof.evidence.verifying import verify
from tests.diagnose import noisy
from tests.project import Project
from tests.workflow.tiny import noise

pytestmark = pytest.mark.filterwarnings("ignore")


def epsilon(model):
    model.blocks[1].norm.eps = 1e-4


def tanh_gelu(model):
    model.blocks[1].gelu.approximate = "tanh"


def moved_factor(model):
    """The same function, though two modules now give other values."""
    model.blocks[0].down.weight.data /= 2
    model.blocks[0].gelu.register_forward_hook(lambda module, inputs, result: 2 * result)


def garbage_in_padding(model):
    model.blocks[1].up.register_forward_hook(lambda m, i, y: y + torch.arange(6)[:, None].eq(5))


FAULTS = [epsilon, tanh_gelu, moved_factor, garbage_in_padding]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("fidelity"))
    shutil.copy(noisy.__file__, project.folder)
    cases = [{"x": noise(seed, 1, 6, noisy.WIDTH)} for seed in (0, 1)]
    for index, case in enumerate(cases):
        project.case(f"cases/{index}.npz", **case)
    models = {}
    for name in ("quiet", "noisy"):
        artifacts = {}
        for fault in (None, *FAULTS):
            model, label = getattr(noisy, name)().eval(), fault.__name__ if fault else "sound"
            model.offset.size *= 2  # so that it rounds otherwise, on any processor
            fault and fault(model)
            example = (torch.tensor(cases[0]["x"]),)
            file = project.folder / f"{name}-{label}.onnx"
            torch.onnx.export(model, example, file, dynamo=False, input_names=["x"])
            artifacts[label] = {"path": file.name}
        artifacts["strict"] = {**artifacts["epsilon"], "gates": {"exact": True}}
        models[name] = {"source": f"noisy.py:{name}", "cases": "cases", "artifacts": artifacts}
    project.configure(models, backends=["onnxruntime"])
    project.first = project.compute()
    return project


@pytest.mark.parametrize("model", ["quiet", "noisy"])
@pytest.mark.parametrize("port", ["sound", "moved_factor", "garbage_in_padding"])
def test_a_port_of_the_same_function_is_exact(project, model, port):
    row = project.first.row(f"{model}/{port}/onnxruntime")
    assert (row["verdict"], row["fidelity"], row["warnings"]) == ("pass", "exact", [])
    assert (row["culprit"], row["diagnosis"]) == (None, None)


@pytest.mark.parametrize("model", ["quiet", "noisy"])
@pytest.mark.parametrize(("port", "culprit"), [("epsilon", "norm"), ("tanh_gelu", "gelu")])
def test_other_arithmetic_is_approximate_and_is_located(project, model, port, culprit):
    row = project.first.row(f"{model}/{port}/onnxruntime")
    assert (row["verdict"], row["fidelity"]) == ("pass", "approximate")
    assert row["culprit"] == f"blocks.1.{culprit}"
    assert "approximate" in row["warnings"][0] and "Different arithmetic" in row["diagnosis"]


def test_the_noisy_outputs_alone_could_not_have_told(project):
    sound, wrong = (project.first.row(f"noisy/{p}/onnxruntime") for p in ("sound", "epsilon"))
    assert wrong["max_abs_error"] < 8 * sound["max_abs_error"]


def test_only_a_row_in_doubt_is_traced(project):
    traced = project.first.names("diagnose")
    assert "noisy/sound/onnxruntime" in traced and "quiet/sound/onnxruntime" not in traced


@pytest.mark.parametrize("model", ["quiet", "noisy"])
def test_the_gate_exact_fails_an_approximate_row(project, model):
    row = project.first.row(f"{model}/strict/onnxruntime")
    assert (row["verdict"], row["fidelity"]) == ("fail", "approximate")
    assert (row["culprit"], project.first.summary["passed"]) == ("blocks.1.norm", False)


def test_the_tables_say_so_and_the_results_verify(project):
    assert "pass (approximate)" in (project.results / "summary.md").read_text()
    assert verify(project.results).problems == []


def test_setting_the_gate_runs_no_model_and_traces_nothing_again(project):
    config = json.loads(project.config.read_text())
    for model in config["models"].values():
        model["gates"] = {"exact": True}
    project.config.write_text(json.dumps(config))
    again = project.compute()
    assert again.kinds == {"parity", "summary"}
    assert again.verdicts["noisy/tanh_gelu/onnxruntime"] == "fail"
    assert again.verdicts["noisy/sound/onnxruntime"] == "pass"
