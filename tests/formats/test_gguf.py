"""GGUF: what is written, what is refused, and what its rows are held to."""

import hashlib
import json
import shutil

import gguf
import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from torch import nn

from exportproof.errors import ExportproofError
from exportproof.formats.gguf import weights, xdecision
from exportproof.formats.gguf.reading import GgufFile
from exportproof.formats.gguf.writing import write
from tests.project import Project
from tests.tasks.tiny_laya import laya_checkpoint

Q8_0, Q4_0 = gguf.GGMLQuantizationType.Q8_0, gguf.GGMLQuantizationType.Q4_0
NET = """
import torch
from torch import nn

def build():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(32, 64), nn.Tanh(), nn.Linear(64, 16))
"""


class Mixed(nn.Module):
    """One of every kind of tensor that a state dict holds."""

    def __init__(self, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.embedding, self.head = nn.Embedding(10, 64), nn.Linear(64, 10)
        self.head.weight = self.embedding.weight
        self.odd, self.norm = nn.Conv1d(4, 4, 3), nn.BatchNorm1d(4)
        self.norm.num_batches_tracked += 7 + seed
        self.register_buffer("keep", torch.rand(2, 32) > 0.5)
        self.register_buffer("mask", torch.rand(2, 32).round() * torch.finfo(torch.float32).min)


def write_elsewhere(path, tensors, kind=None, texts=None):
    """As xDecision's own files are written: FP16, but for matrices that can be quantised."""
    writer = gguf.GGUFWriter(path, "xdecision")
    writer.add_token_list(["a", "b"])
    for key, text in (texts or {}).items():
        writer.add_string(key, text)
    for name, values in tensors.items():
        if kind and values.ndim > 1 and values.shape[-1] % 32 == 0:
            writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
        else:
            writer.add_tensor(name, values.astype(np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def net():
    scope = {}
    exec(NET, scope)
    return scope["build"]()


def arrays_of(module):
    return {name: tensor.numpy().copy() for name, tensor in module.state_dict().items()}


@pytest.mark.parametrize(
    ("precision", "kind", "step"), [("fp16", "F16", 1e-3), ("q8_0", "Q8_0", 0.02)]
)
def test_every_kind_of_tensor_comes_back_from_the_file(tmp_path, precision, kind, step):
    source, other = Mixed(), Mixed(seed=1)
    path = write(source, precision, None, tmp_path)
    file = GgufFile(path)
    assert file.precision == precision
    assert "head.weight" not in file.types  # it is the embedding's
    names = ("embedding.weight", "odd.weight", "head.bias", "mask", "keep")
    assert [file.types[name] for name in names] == [kind, "F16", "F32", "F32", "I8"]
    assert weights.differences(source, file) == []
    weights.load_file_into(other, path)
    torch.testing.assert_close(other.state_dict(), source.state_dict(), atol=step, rtol=0)
    assert not torch.equal(other.head.weight, source.head.weight)


def test_equal_weights_give_equal_bytes(tmp_path_factory):
    first, second = (write(Mixed(), "q8_0", None, tmp_path_factory.mktemp("gguf")) for _ in "ab")
    assert first.read_bytes() == second.read_bytes()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"0.bias": None}, "it lacks 0.bias"),
        ({"spare": np.ones(2)}, "it also holds spare"),
        ({"2.weight": np.ones((64, 16))}, r"it has 2.weight as \[64, 16\] and not \[16, 64\]"),
        ({"2.bias": np.ones(1)}, r"it has 2.bias as \[1\] and not \[16\]"),
    ],
)
def test_a_missing_extra_or_misshapen_tensor_is_an_error(tmp_path, change, message):
    tensors = {name: a for name, a in (arrays_of(net()) | change).items() if a is not None}
    with pytest.raises(ExportproofError, match=message):
        weights.load_file_into(net(), write_elsewhere(tmp_path / "x.gguf", tensors))


@pytest.mark.parametrize("keep", [0, 3, 40, 0.5, 0.99])
def test_a_file_that_is_cut_short_is_refused(tmp_path, keep):
    whole = write(net(), "q8_0", None, tmp_path).read_bytes()
    (tmp_path / "cut.gguf").write_bytes(whole[: int(keep * len(whole)) if keep < 1 else keep])
    with pytest.raises(ExportproofError, match=r"cut\.gguf is no GGUF file, or is cut short"):
        GgufFile(tmp_path / "cut.gguf")


@pytest.mark.parametrize("kind", [None, Q8_0])
@pytest.mark.parametrize("error", [0.01, np.nan])
def test_one_wrong_weight_is_found_without_a_case(tmp_path, kind, error):
    tensors = arrays_of(net())
    tensors["0.weight"][5, 7] += error
    with np.errstate(invalid="ignore"):
        file = GgufFile(write_elsewhere(tmp_path / "x.gguf", tensors, kind))
    (finding,) = weights.differences(net(), file)
    assert finding.severity == "fail"
    assert "0.weight is further from the source's" in finding.message


def refusals(path):
    return " ".join(finding.message for finding in GgufFile(path).refusals)


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("n" * 63, (2, 1, 1, 3), None),
        ("n" * 64, (2,), "may have 63 bytes"),
        ("é" * 32, (2,), "may have 63 bytes"),
        ("conv3d", (2, 1, 1, 1, 3), "may have 4 dimensions"),
        ("a\0b", (2,), "NUL byte"),
    ],
)
def test_a_tensor_that_ggml_refuses_fails_any_file(tmp_path, name, shape, message):
    module = nn.Module()
    module.register_buffer(name, torch.ones(shape))
    ours = write(module, "fp16", None, tmp_path)
    for path in (ours, write_elsewhere(tmp_path / "x.gguf", arrays_of(module))):
        assert message in refusals(path) if message else refusals(path) == ""


def test_tensors_that_are_out_of_order_or_listed_twice_do_not_pass(tmp_path):
    path = write_elsewhere(tmp_path / "x.gguf", {"first": np.ones(3), "other": np.ones(3)})
    content = path.read_bytes()
    first, other = (t.field.parts[-1] for t in gguf.GGUFReader(path, "r+").tensors)
    first[0], other[0] = other[0], first[0]
    assert "the data of first does not follow" in refusals(path)
    (tmp_path / "twice.gguf").write_bytes(content.replace(b"other", b"first"))
    with pytest.raises(ExportproofError, match="duplicated tensor with name first"):
        GgufFile(tmp_path / "twice.gguf")


def test_a_header_that_ggml_refuses_fails_the_file(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "x.gguf", "x", endianess=gguf.GGUFEndian.BIG)
    writer.add_array("merges", [["a", "b"]])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    said = refusals(tmp_path / "x.gguf")
    assert "it is big-endian" in said and "an array of arrays under merges" in said


def configure(project, artifacts, backends=("torch", "mlx"), **model):
    project.write("net.py", NET)
    project.case("cases/a.npz", input=np.random.default_rng(0).normal(size=(2, 32)).astype("f4"))
    model = {"source": "net.py:build", "cases": "cases", "artifacts": artifacts, **model}
    project.configure({"m": model}, backends=list(backends))


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    import onnxscript  # noqa: F401  (once, and not in every step)

    project = Project(tmp_path_factory.mktemp("gguf"))
    # Q4_0 has no bound on a weight's error, so only the outputs can show this damage.
    tensors = arrays_of(net())
    write_elsewhere(project.folder / "bad.gguf", tensors | {"2.weight": -tensors["2.weight"]}, Q4_0)
    artifacts = {
        "f16": {"format": "gguf"},
        "q8": {"format": "gguf", "precision": "q8_0"},
        "bad": {"path": "bad.gguf"},
    }
    configure(project, artifacts)
    return project, project.compute(), artifacts


@pytest.mark.parametrize("backend", ["torch", "mlx"])
def test_fp16_is_compared_with_the_source(rows, backend):
    row = rows[1].row(f"m/f16/{backend}")
    assert row["verdict"] == "pass"
    assert 1e-5 < row["max_abs_error"] < 1e-3  # so the file's weights ran, and not the source's
    assert any("GGUF holds no graph" in note for note in row["notes"])


@pytest.mark.parametrize("backend", ["torch", "mlx"])
def test_q8_0_is_judged_on_its_own_weights_with_the_loss_beside(rows, backend):
    project, outcome, _ = rows
    row = outcome.row(f"m/q8/{backend}")
    assert row["verdict"] == "pass"
    assert row["max_abs_error"] < 1e-6
    source, quantised = net(), net()
    for layer in quantised[::2]:
        values = gguf.dequantize(gguf.quantize(layer.weight.detach().numpy(), Q8_0), Q8_0)
        layer.weight.data = torch.from_numpy(values)
    x = torch.from_numpy(np.load(project.folder / "cases/a.npz")["input"])
    loss = (source(x) - quantised(x)).abs().max().item()
    assert row["metrics"]["quantisation_max_abs_error"] == pytest.approx(loss, rel=1e-3)
    (parity,) = project.results.glob(f"m/rows/*/q8/{backend}/parity.json")
    assert json.loads(parity.read_text())["gates"]["precision"] == "fp32"


@pytest.mark.parametrize("backend", ["torch", "mlx"])
def test_damage_that_both_sides_load_still_fails(rows, backend):
    row = rows[1].row(f"m/bad/{backend}")
    assert row["verdict"] == "fail"
    assert row["max_abs_error"] < 1e-6
    assert "min_quantisation_snr_db is 12" in row["reasons"][0]


def test_the_graph_for_mlx_is_no_part_of_the_artifact(rows):
    project, outcome, _ = rows
    folder = project.results / "m/artifacts/q8"
    content, row = (folder / "model.gguf").read_bytes(), outcome.row("m/q8/mlx")
    assert (row["size_bytes"], row["sha256"]) == (len(content), hashlib.sha256(content).hexdigest())
    assert (folder / "graph/model.onnx").is_file()


def test_the_loss_can_be_gated_without_running_a_model(rows, tmp_path):
    project = Project(shutil.copytree(rows[0].folder, tmp_path / "copy"))
    configure(project, rows[2], gates={"max_quantisation_error": 1e-4})
    outcome = project.compute()
    assert outcome.kinds <= {"parity", "diagnose", "summary"}
    assert "max_quantisation_error is 0.0001" in outcome.row("m/q8/mlx")["reasons"][0]
    assert outcome.verdicts["m/f16/mlx"] == "pass"


def test_a_name_that_is_too_long_fails_the_row_though_its_outputs_are_right(project):
    configure(project, {"ours": {"format": "gguf"}}, backends=["torch"])
    named = f"OrderedDict({'n' * 57}=nn.Linear(32, 4)))\nfrom collections import OrderedDict\n"
    project.write("net.py", NET.partition("nn.Linear")[0] + named)
    row = project.compute().row("m/ours/torch")
    (reason,) = row["reasons"]
    assert row["verdict"] == "fail" and f"{'n' * 57}.weight (64)." in reason


def test_a_model_that_onnx_cannot_hold_still_runs_on_torch(project):
    configure(project, {"q8": {"format": "gguf", "precision": "q8_0"}})
    odd = "class Odd(nn.Module):\n    def forward(self, x):\n        return torch.special.i0e(x)\n"
    project.write("net.py", NET.replace("nn.Tanh()", "Odd()") + odd)
    outcome = project.compute()
    assert (outcome.verdicts["m/q8/torch"], outcome.verdicts["m/q8/mlx"]) == ("pass", "error")
    assert "The export to ONNX failed" in outcome.row("m/q8/mlx")["reasons"][0]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"artifacts": {"a": {"repo": "a/b", "path": "x.gguf"}}}, "needs the `source`"),
        ({"artifacts": {"a": {"path": "x.gguf", "precision": "int8"}}}, "a precision of gguf"),
    ],
)
def test_a_config_that_cannot_work_is_refused(project, model, message):
    project.write("x.gguf", "GGUF")
    project.configure({"m": model})
    with pytest.raises(ExportproofError, match=message):
        project.plan()


@pytest.fixture(scope="module")
def laya(tmp_path_factory):
    return laya_checkpoint(tmp_path_factory.mktemp("laya"))


def test_a_laya_checkpoint_is_written_whole_as_xdecisions_are(laya, tmp_path):
    from exportproof.tasks.decision.task import Decision

    source, folder = Decision(laya).load(), tmp_path / "unpacked"
    path = write(source, "fp16", laya, tmp_path)
    assert GgufFile(path).text("general.architecture") == "xdecision"
    folder.mkdir()
    xdecision.unpack(path, folder)
    assert xdecision.texts_of(folder) == xdecision.texts_of(laya)
    unpacked = Decision(folder).load()
    torch.testing.assert_close(unpacked.state_dict(), source.state_dict(), atol=1e-6, rtol=1e-3)


def test_other_temperatures_in_the_file_fail_it_but_another_name_does_not(laya, tmp_path):
    def findings(**changes):
        texts = xdecision.texts_of(laya)
        texts[xdecision.AGENT] = json.dumps(json.loads(texts[xdecision.AGENT]) | changes)
        path = write_elsewhere(tmp_path / "x.gguf", {"a": np.ones(1)}, texts=texts)
        return [finding.message for finding in xdecision.differences(GgufFile(path), laya)]

    assert findings(model_name="xDecision") == []
    assert findings(temperature=[1, 1, 1]) == [
        "The file's xdecision.agent_config differs from the source's in temperature."
    ]


def test_a_file_without_a_checkpoint_in_it_asks_for_the_source(tmp_path):
    with pytest.raises(ExportproofError, match="Give the checkpoint that it was made from"):
        xdecision.unpack(write(net(), "fp16", None, tmp_path), tmp_path)


def test_xdecisions_files_need_no_source(project, laya):
    tensors, texts = load_file(laya / "model.safetensors"), xdecision.texts_of(laya)
    write_elsewhere(project.folder / "F16.gguf", tensors, None, texts)
    tokenizer = json.loads(texts[xdecision.TOKENIZER])
    tokenizer["model"]["merges"] = tokenizer["model"]["merges"][:50]
    texts[xdecision.TOKENIZER] = json.dumps(tokenizer)
    write_elsewhere(project.folder / "Q8_0.gguf", tensors, Q8_0, texts)
    artifacts = {name: {"path": f"{name}.gguf", "length": 160} for name in ("F16", "Q8_0")}
    project.configure({"x": {"artifacts": artifacts}}, backends=["mlx"])
    outcome = project.compute()
    itself, quantised = outcome.row("x/F16/mlx"), outcome.row("x/Q8_0/mlx")
    # Nothing vouches for the weights of the first. The second is checked against them.
    assert itself["verdict"] == "unchecked"
    assert itself["max_abs_error"] < 1e-4
    assert quantised["max_abs_error"] < 1e-4 < quantised["metrics"]["quantisation_max_abs_error"]
    assert quantised["metrics"]["quantisation_max_probability_error"] > 0
    assert quantised["verdict"] == "fail"
    assert all("own tokenizer" in reason for reason in quantised["reasons"][:-1])
