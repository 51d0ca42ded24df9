import importlib.util
import os
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import onnxruntime as ort
import pytest

from exportproof.backends import onnxruntime as backend
from exportproof.errors import UnavailableError
from exportproof.records.runs import BackendOptions, Port
from tests.formats.onnx.texts import write

CPU = "CPUExecutionProvider"
ACCELERATED = ["mlx", "coreml", "openvino"]
X = np.array([[-1, 2], [3, -4]], np.float32)
GRAPH = """g (float[2, 2] x) => (float[2, 2] y) {
    a = MatMul(x, x) b = Identity(a) c = Abs(b) y = Neg(c) }"""

real_session = ort.InferenceSession


@pytest.fixture
def path(tmp_path):
    return str(write(tmp_path, GRAPH))


def load(path, precision="fp32", **options):
    return backend.load(Port("onnx", precision, path), BackendOptions.of("onnxruntime", **options))


@pytest.fixture
def pretend(monkeypatch):
    """Has onnxruntime offer a provider, while the CPU does all the work, as in a fall-back."""

    def install(provider, starts=True, takes=0, reports=True):
        name = backend.PROVIDERS[provider]
        registered = []

        def session(path, settings, providers, enable_fallback=True):
            assert [entry[0] for entry in providers] == [name, CPU]
            assert not enable_fallback
            assert provider != "mlx" or registered == [name], "register the plugin, and only once"
            real = real_session(path, settings, providers=[CPU])
            nodes = [n for p in real.get_provider_graph_assignment_info() for n in p.get_nodes()]
            parts = [
                SimpleNamespace(ep_name=owner, get_nodes=share.copy)
                for owner, share in ((name, nodes[:takes]), (CPU, nodes[takes:]))
                if share
            ]
            return SimpleNamespace(
                get_providers=lambda: [name, CPU] if starts else [CPU],
                get_outputs=real.get_outputs,
                disable_fallback=real.disable_fallback,
                **({"get_provider_graph_assignment_info": parts.copy} if reports else {}),
            )

        def register():
            assert os.environ.get("MLX_ENABLE_TF32") == "0"
            registered.append(name)

        monkeypatch.setenv("MLX_ENABLE_TF32", "1")
        plugin = SimpleNamespace(register_execution_provider_library=register)
        monkeypatch.setitem(sys.modules, "onnxruntime_ep_mlx", plugin)
        monkeypatch.setattr(ort, "get_available_providers", lambda: [name, CPU])
        monkeypatch.setattr(ort, "InferenceSession", session)

    backend._register_mlx.cache_clear()
    yield install
    backend._register_mlx.cache_clear()


def test_the_cpu_provider_runs_a_graph_and_counts_its_nodes(path):
    session = load(path, min_placement=1.0)
    assert session.run({"x": X.T})["y"].tolist() == (-np.abs(X.T @ X.T)).tolist()
    placement = session.placement()
    assert (placement.device, placement.evidence, placement.nodes) == ("CPU", "measured", {CPU: 3})
    assert placement.problems == placement.warnings == ()


def test_with_the_optimiser_off_every_node_runs(path):
    assert load(path, optimise=False).placement().nodes == {CPU: 4}


def test_both_thread_counts_reach_the_session(path):
    settings = load(path, threads=2, inter_op_threads=3)._session.get_session_options()
    assert (settings.intra_op_num_threads, settings.inter_op_num_threads) == (2, 3)
    assert settings.execution_mode == ort.ExecutionMode.ORT_PARALLEL


def test_an_fp16_graph_on_the_cpu_carries_a_warning(path):
    (warning,) = load(path, "fp16").placement().warnings
    assert "does not show FP16 safety" in warning


@pytest.mark.parametrize("provider", ACCELERATED)
def test_a_missing_provider_is_unavailable_not_the_cpu(path, provider):
    name = backend.PROVIDERS[provider]
    plugin = provider == "mlx" and importlib.util.find_spec("onnxruntime_ep_mlx")
    if plugin or name in ort.get_available_providers():
        pytest.skip(f"this host has {name}")
    with pytest.raises(UnavailableError, match=name):
        load(path, provider=provider)


@pytest.mark.parametrize("provider", ACCELERATED)
def test_a_provider_that_does_not_start_is_unavailable(pretend, path, provider):
    pretend(provider, starts=False)
    with pytest.raises(UnavailableError, match="could not start"):
        load(path, provider=provider)


@pytest.mark.parametrize("provider", ACCELERATED)
def test_a_silent_fall_back_is_labelled_cpu_and_fails(pretend, path, provider):
    pretend(provider, takes=0)
    placement = load(path, "fp16", provider=provider).placement()
    assert (placement.device, placement.nodes) == ("CPU", {CPU: 3})
    assert "took none of the graph's 3 nodes" in placement.problems[0]
    assert "FP16 safety" in placement.warnings[0]


def test_a_share_below_min_placement_fails(pretend, path):
    pretend("mlx", takes=2)
    enough, short = (load(path, provider="mlx", min_placement=m).placement() for m in (0.6, 0.7))
    assert enough.nodes == {"MLXExecutionProvider": 2, CPU: 1}
    assert (enough.device, enough.problems) == ("MLX and the CPU provider", ())
    assert "2 of 3 nodes (66.7%), less than min_placement (70.0%)" in short.problems[0]


def test_a_provider_that_cannot_be_checked_is_not_claimed(pretend, path):
    pretend("openvino", takes=3, reports=False)
    placement = load(path, provider="openvino").placement()
    assert (placement.device, placement.evidence) == ("unknown", "not verified")
    assert placement.problems


def test_a_providers_failure_in_a_call_is_raised_not_retried_on_the_cpu(path):
    session = load(path)
    failing = Mock(wraps=session._session._sess)
    failing.run.side_effect = ort.capi._pybind_state.EPFail("the device was lost")
    session._session._sess = failing
    with pytest.raises(ort.capi._pybind_state.EPFail):
        session.run({"x": X})


def test_a_profile_counts_only_the_warm_calls_and_leaves_no_file(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = backend.profile(
        Port("onnx", "fp32", path), BackendOptions.of("onnxruntime"), {"x": X}, 5
    )
    assert sorted(row[:3] for row in rows) == [(op, CPU, 5) for op in ("Abs", "MatMul", "Neg")]
    times = [row[3] for row in rows]
    assert times == sorted(times, reverse=True)
    assert [file.name for file in tmp_path.iterdir()] == ["port.onnx"]


@pytest.mark.skipif(sys.platform != "darwin", reason="these providers exist on macOS only")
@pytest.mark.parametrize("provider", ["coreml", "mlx"])
def test_apples_providers_really_take_nodes(tmp_path, provider):
    if provider == "mlx":
        pytest.importorskip("onnxruntime_ep_mlx")
    graph = """g (float[2, 2] x) => (float[2, 2] y) <float[2, 2] w = {1, 0, 0, 2}> {
        a = MatMul(x, w) y = Relu(a) }"""
    session = load(str(write(tmp_path, graph)), provider=provider)
    np.testing.assert_allclose(session.run({"x": X})["y"], [[0, 4], [3, 0]], atol=1e-2)
    assert session.placement().nodes[backend.PROVIDERS[provider]] > 0
