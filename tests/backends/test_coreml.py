"""Our side of each call to Core ML, against a fake. test_coreml_native.py uses the real one."""

import gc
import shutil
from pathlib import Path
from types import SimpleNamespace

import coremltools as ct
import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb
from coremltools.models import compute_plan, utils

from exportproof.backends import coreml
from exportproof.errors import ExportproofError, UnavailableError
from exportproof.records.runs import BackendOptions, Port
from exportproof.steps.qualify import screened_elsewhere
from exportproof.workers.launcher import Launcher
from exportproof.workers.specs import BackendSpec
from tests.backends import fake_coreml
from tests.executors.mil.programs import half, program, running_total, saved
from tests.formats.modules import export, inspect, of_function, reference, tagger, tokens
from tests.workflow import tiny


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    return export("coreml", tagger(), tmp_path_factory.mktemp("package"))


@pytest.fixture
def mac(monkeypatch, tmp_path):
    logs = []

    def install(**settings):
        logs.append(fake_coreml.install(monkeypatch, tmp_path, **settings))
        return logs[-1]

    yield install
    gc.collect()
    for log in logs:
        log.let_go()


def load(path, units="all"):
    return coreml.load(
        Port("coreml", "fp32", str(path)), BackendOptions.of("coreml", compute_units=units)
    )


def assert_runs(session, inputs):
    expected = reference(tagger().module, tokens())["scores"]
    np.testing.assert_allclose(session.run(inputs)["scores"], expected, atol=1e-5)


def test_off_a_mac_the_backend_is_unavailable(mac, package):
    mac(version=())
    with pytest.raises(UnavailableError, match="macOS only"):
        load(package)


def test_a_package_is_compiled_once_and_that_is_timed_apart(mac, package):
    log = mac()
    session = load(package)
    gc.collect()
    assert_runs(session, tokens())
    session.placement()
    assert log.compiled == 1
    assert session.compile_seconds > 0


def test_every_load_of_a_package_has_one_path_until_its_contents_change(mac, package, tmp_path):
    log, own = mac(), shutil.copytree(package, tmp_path / "own.mlpackage")
    seconds = {load(own, units).compile_seconds for units in ("cpu", "all")}
    assert (log.compiled, len(log.paths), len(seconds)) == (1, 1, 1)
    shutil.rmtree(*log.paths)
    assert_runs(load(own), tokens())
    shutil.rmtree(own)
    shutil.copytree(running_total(tmp_path), own)
    assert load(own).run({"x": half(1, 2)})["sum"].tolist() == [1, 2]
    assert [Path(path).exists() for path in log.paths].count(True) == 1


def test_inputs_outlive_core_mls_hold_on_them_but_do_not_pile_up(mac, package, monkeypatch):
    log = mac()
    monkeypatch.setattr(coreml, "_FED", [])
    monkeypatch.setattr(coreml, "_MOST_KEPT", 0)
    session = load(package)
    for _ in range(20):
        session.run(tokens())
    del session
    gc.collect()
    log.let_go()
    assert len(coreml._FED) <= 2 * len(tokens())


def test_a_native_row_gets_its_hazards_from_the_emulator(project):
    model = tiny.SOURCE | {"artifacts": {"a": {"format": "coreml", "precision": "fp16"}}}
    tiny.write_project(project).configure({"m": model}, backends=["coreml"])
    project.case("cases/0.npz", x=tiny.noise(0, 2, 4) / 1000)
    project.update({"checkpoint", "export", "fixture"})
    folders = {
        "fixture": project.results / "m/fixtures/a",
        "artifact": project.results / "m/artifacts/a",
    }
    row = Launcher(BackendSpec(BackendOptions.of("coreml")), *folders.values(), None)
    (hazard,) = screened_elsewhere(row, SimpleNamespace(folder=folders.get, timeout=120)).hazards
    assert (hazard.rule, hazard.module) == ("small-input", "up")


def test_a_state_lasts_until_a_reset_even_for_a_call_bound_before_it(mac, tmp_path):
    mac()
    session = load(running_total(tmp_path))
    call = session.bind({"x": half(1, 2)})
    assert [session.read(call())["sum"].tolist() for _ in range(2)] == [[1, 2], [2, 4]]
    assert session.state()["total"].tolist() == [2, 4]
    session.reset()
    assert session.read(call())["sum"].tolist() == [1, 2]


def test_a_compiled_model_is_loaded_as_it_is(mac, package, tmp_path):
    log = mac()
    session = load(utils.compile_model(str(package), str(tmp_path / "port.mlmodelc")))
    assert_runs(session, tokens())
    assert (log.compiled, session.compile_seconds) == (1, None)
    assert session.placement().evidence == "planned"


def test_a_package_of_links_runs(mac, package, tmp_path):
    mac()
    links = tmp_path / "links.mlpackage"
    shutil.copytree(package, links, copy_function=lambda a, b: links.joinpath(b).symlink_to(a))
    assert_runs(load(links), tokens())


def test_inputs_that_predict_rejects_are_converted_and_the_callers_are_left_alone(mac, package):
    mac()
    ids = tokens()["ids"][::-1].astype(np.int32)[::-1]
    ids.flags.writeable = False
    inputs = {"ids": ids, "mask": tokens()["mask"].astype(bool)}
    assert_runs(load(package), inputs)
    assert inputs["mask"].dtype == bool


def test_an_integer_that_would_wrap_is_refused(mac, package):
    mac()
    with pytest.raises(ExportproofError, match="ids has values beyond int32"):
        load(package).run(tokens() | {"ids": tokens()["ids"] + 2**32})


def test_a_scalar_result_comes_back_without_axes_and_a_single_row_keeps_its_own(mac, tmp_path):
    mac()
    x = np.ones((1, 3), np.float32)
    model = of_function(lambda x: {"total": x.sum(), "rows": x.sum(1)}, x=x)
    outputs = load(export("coreml", model, tmp_path)).run({"x": x})
    assert {name: array.tolist() for name, array in outputs.items()} == {"total": 3, "rows": [3]}


@pytest.mark.parametrize("colours", ["RGB", "BGR", "GRAYSCALE", "GRAYSCALE_FLOAT16"])
def test_an_image_input_gets_a_picture_that_gives_it_the_same_array(mac, tmp_path, colours):
    mac()
    x = np.arange(6 if "GRAY" in colours else 18, dtype=np.float32).reshape(1, -1, 2, 3)
    image = ct.ImageType("x", x.shape, 2, color_layout=getattr(ct.colorlayout, colours))
    path = saved(program(lambda x: mb.abs(x=x, name="y"), x=x), tmp_path, inputs=[image])
    fed = x.astype(inspect(path).inputs[0].dtype)
    np.testing.assert_array_equal(load(path).run({"x": fed})["y"], 2 * x)


@pytest.mark.parametrize("labels", [["dog", "cat", "eel"], [7, 3, 5]])
def test_a_classifier_gives_its_scores_in_order_and_its_label_must_follow(mac, tmp_path, labels):
    x = np.float32([[1, 4, 2]])
    config = ct.ClassifierConfig(labels)
    path = saved(program(lambda x: mb.abs(x=x), x=x), tmp_path, classifier_config=config)
    mac()
    outputs = load(path).run({"x": x})
    assert {name: a.tolist() for name, a in outputs.items()} == {"classLabel_probs": [[1, 4, 2]]}
    mac(top=min)
    with pytest.raises(ExportproofError, match=f'is "{labels[0]}", but .* put "{labels[1]}" first'):
        load(path).run({"x": x})


@pytest.mark.parametrize(
    ("units", "asked", "device"),
    [
        ("cpu_and_gpu", "CPU_AND_GPU", "GPU"),
        ("cpu_and_ne", "CPU_AND_NE", "Neural Engine"),
        ("all", "ALL", "GPU"),
    ],
)
def test_placement_is_the_plan_for_the_same_compute_units(mac, package, units, asked, device):
    log = mac()
    placement = load(package, units).placement()
    total = sum(inspect(package).ops.values())
    assert log.loaded == log.planned == [asked]
    assert (placement.evidence, placement.nodes) == ("planned", {"CPU": total - 3, device: 3})
    assert f"{3 / total:.0%} {device}" in placement.device
    assert placement.problems == placement.warnings == ()


@pytest.mark.parametrize(("units", "warned"), [("cpu_and_ne", True), ("cpu", False)])
def test_an_accelerator_that_is_planned_no_op_is_not_claimed(mac, package, units, warned):
    mac(accelerated=())
    placement = load(package, units).placement()
    assert placement.device == f"Core ML ({units}): 100% CPU"
    assert any("nothing about the Neural Engine" in w for w in placement.warnings) == warned


def test_without_a_plan_placement_is_not_verified(mac, package, monkeypatch):
    mac(version=(14, 3))
    old = load(package).placement()
    mac()
    monkeypatch.setattr(compute_plan, "_MLModelProxy", None)
    broken = load(package).placement()
    assert (old.evidence, old.nodes) == (broken.evidence, broken.nodes) == ("not verified", {})
    assert "14.4" in old.details["compute plan"]
    assert "not supported" in broken.details["compute plan"]


@pytest.mark.parametrize(("units", "needed"), [("all", 14), ("cpu_and_ne", 13)])
def test_a_macos_that_is_too_old_is_unavailable_not_an_error(mac, package, units, needed):
    mac(version=(12, 6))
    with pytest.raises(UnavailableError, match=f"needs macOS {needed} or later, and this is 12.6"):
        load(package, units)
