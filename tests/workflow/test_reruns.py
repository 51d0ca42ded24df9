"""What each kind of change computes again, read from steps.jsonl."""

import os
import shutil
import signal
import subprocess
import time

import pytest

from tests.project import ROOT, Project
from tests.workflow import tiny

BACKENDS = ["torch", "onnxruntime", "mlx", "coreml", "coreml-emulated"]
VERDICTS = {
    "net/checkpoint/torch": "pass",
    "net/onnx/onnxruntime": "pass",
    "net/onnx/mlx": "pass",
    "net/coreml/coreml-emulated": "pass",
    "other/checkpoint/torch": "pass",
    "other/by-hand/python": "pass",
}


def configure(project, gates=None, **onnx):
    artifacts = {"onnx": {"format": "onnx", **onnx}, "coreml": {"format": "coreml"}}
    other = {
        "source": "other.py:build",
        "cases": "other",
        "artifacts": {"by-hand": {"python": "other_port.py:load"}},
    }
    net = {**tiny.SOURCE, "artifacts": artifacts, "gates": gates or {}}
    project.configure({"net": net, "other": other}, backends=BACKENDS)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = tiny.write_project(Project(tmp_path_factory.mktemp("built") / "a project"))
    project.write("other.py", "import torch\ndef build():\n    return torch.nn.ReLU()\n")
    project.write(
        "other_port.py", "def load(folder):\n    return lambda inputs: inputs['input'].clip(0)\n"
    )
    project.case("other/0.npz", input=tiny.noise(0, 2, 4))
    configure(project)
    outcome = project.snakemake()
    assert outcome.status == 0, outcome.output
    assert outcome.verdicts.items() >= VERDICTS.items()
    assert outcome.kinds == {"checkpoint", "export", "fixture", "qualify", "parity", "summary"}
    return project


@pytest.fixture
def project(built, tmp_path):
    """A moved copy, with its hard links."""
    subprocess.run(["cp", "-a", built.folder, tmp_path / "moved"], check=True)
    return Project(tmp_path / "moved")


def models_of(outcome):
    return {name.partition("/")[0] for _, name in outcome.computed} - {"summary"}


def test_nothing_changed_computes_nothing_and_still_prints_the_table(built):
    outcome = built.snakemake()
    assert (outcome.status, outcome.computed) == (0, [])
    assert "coreml-emulated" in outcome.output


def test_moving_touching_and_losing_snakemakes_state_compute_nothing(project):
    shutil.rmtree(project.folder / ".snakemake")
    for path in sorted(project.folder.rglob("*"), reverse=True):
        os.utime(path)
    outcome = project.snakemake()
    assert (outcome.status, outcome.computed) == (0, []), outcome.output


def test_changed_tolerance_runs_no_model(project):
    configure(project, gates={"atol": 0.004})
    outcome = project.snakemake()
    assert (outcome.status, outcome.kinds) == (0, {"parity", "summary"})
    assert models_of(outcome) == {"net"}


def test_a_gate_that_fails_fails_on_every_run_and_passes_again_when_it_is_restored(project):
    configure(project, gates={"atol": 0, "rtol": 0})
    assert project.compute().verdicts["net/onnx/onnxruntime"] == "fail"
    again = project.snakemake()
    assert (again.status, again.computed) == (1, [])
    assert "Traceback" not in again.output
    configure(project)
    restored = project.snakemake()
    assert restored.status == 0
    assert restored.kinds <= {"summary"}


def test_an_artifacts_option_reruns_its_chain_and_going_back_finds_the_old_one(project):
    configure(project, dynamic=True)
    changed = project.compute()
    assert changed.status == 0
    assert changed.names("export") == changed.names("fixture") == {"net/onnx"}
    assert changed.names("qualify") == {"net/onnx/onnxruntime", "net/onnx/mlx"}
    configure(project)
    back = project.snakemake()
    assert back.status == 0
    assert back.kinds <= {"summary"}


def test_a_case_added_at_the_end_exports_nothing(project):
    project.case("cases/2.npz", x=tiny.noise(2, 2, 4))
    outcome = project.compute()
    assert outcome.kinds == {"fixture", "qualify", "parity", "summary"}
    assert len(outcome.names("fixture")) == 2  # the source's, and one that both artifacts share


def keeping_times(path, change):
    before = path.stat()
    change()
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def test_new_weights_with_the_old_time_rerun_that_models_chain(project):
    keeping_times(
        project.folder / "weights.safetensors", lambda: tiny.write_weights(project, seed=1)
    )
    outcome = project.compute()
    assert (outcome.status, models_of(outcome)) == (0, {"net"})
    assert outcome.names("export") == {"net/onnx", "net/coreml"}
    assert "net/onnx/onnxruntime" in outcome.names("qualify")


@pytest.mark.fresh_workers
def test_an_edit_to_an_imported_file_reruns_that_models_chain_despite_old_bytecode(project):
    import py_compile

    layers = project.folder / "layers.py"
    py_compile.compile(layers)
    keeping_times(layers, lambda: layers.write_text(tiny.LAYERS.replace("1.0", "2.0")))
    outcome = project.compute()
    assert (outcome.status, models_of(outcome)) == (0, {"net"})
    assert "net/onnx/onnxruntime" in outcome.names("qualify")  # so the export's bytes changed


def test_a_runtimes_version_reruns_only_its_rows(project, tmp_path):
    installed = tmp_path / "site" / "mlx-99.0.dist-info"
    installed.mkdir(parents=True)
    (installed / "METADATA").write_text("Metadata-Version: 2.1\nName: mlx\nVersion: 99.0\n")
    outcome = project.snakemake(env={"PYTHONPATH": str(installed.parent)})
    assert outcome.computed == [
        ("qualify", "net/onnx/mlx"),
        ("parity", "net/onnx/mlx"),
        ("summary", "summary"),
    ]


def edited_clone(folder, **additions):
    """The workflow, with a line added to the end of some of the package's modules."""
    for part in ("scripts", "rules", "profiles", "config", "envs"):
        shutil.copytree(ROOT / part, folder / part)
    shutil.copy(ROOT / "Snakefile", folder)
    for module, line in additions.items():
        with (folder / "scripts/exportproof" / f"{module.replace('__', '/')}.py").open("a") as file:
            file.write(f"{line}\n")
    return folder


def test_a_backends_code_reruns_only_its_rows_and_the_gates_code_only_judges(project, tmp_path):
    clone = edited_clone(tmp_path, backends__onnxruntime="EDITED = 1", judge__gates="EDITED = 1")
    outcome = project.snakemake(root=clone)
    assert outcome.kinds == {"qualify", "parity", "summary"}
    assert outcome.names("qualify") == {"net/onnx/onnxruntime"}
    assert outcome.names("parity") == set(outcome.verdicts)


def test_another_tasks_code_or_registry_entry_computes_nothing(project, tmp_path):
    entry = 'TASKS["new"] = TaskEntry("tasks.ctc", name="Ctc")'
    outcome = project.snakemake(
        root=edited_clone(tmp_path, tasks__ctc="EDITED = 1", registry=entry)
    )
    assert (outcome.status, outcome.computed) == (0, []), outcome.output


def test_a_module_of_ours_that_the_users_code_imports_is_watched(project, tmp_path):
    port = project.folder / "other_port.py"
    port.write_text(f"import exportproof.tasks.ctc\n{port.read_text()}")
    assert project.compute().status == 0
    outcome = project.snakemake(root=edited_clone(tmp_path, tasks__ctc="EDITED = 1"))
    assert outcome.computed == [("qualify", "other/by-hand/python")]


def test_a_flipped_byte_and_a_deleted_file_are_restored(project):
    onnx = project.results / "net/artifacts/onnx/model.onnx"
    package = project.results / "net/artifacts/coreml/model.mlpackage"
    sound = onnx.read_bytes()
    keeping_times(onnx, lambda: onnx.write_bytes(sound[:-9] + bytes([sound[-9] ^ 1]) + sound[-8:]))
    shutil.rmtree(package)
    outcome = project.snakemake()
    assert (outcome.status, outcome.computed) == (0, [("export", "net/onnx")])
    assert onnx.read_bytes() == sound
    assert (package / "Manifest.json").is_file()


def test_an_edited_verdict_does_not_survive(project):
    summary = project.results / "summary.json"
    sound = summary.read_bytes()
    summary.write_bytes(sound.replace(b'"unavailable"', b'"pass"').replace(b"true", b"false"))
    assert project.compute().status == 0
    assert summary.read_bytes() == sound


def test_a_dry_run_lists_what_is_stale_and_changes_nothing(project):
    def state():
        return {path: path.stat().st_mtime_ns for path in project.results.rglob("*")}

    configure(project, gates={"atol": 0.004})
    before = state()
    outcome = project.snakemake("--dry-run")
    stats = outcome.output.partition("Job stats:")[2].partition("total")[0]
    assert "parity" in stats
    assert "qualify" not in stats
    assert state() == before


def test_forcing_a_rule_computes_it_again(project):
    assert project.snakemake("--forcerun", "parity").kinds == {"parity"}


def test_two_cold_builds_give_the_same_bytes_and_hold_no_path(built, project):
    shutil.rmtree(project.results)
    assert project.snakemake("exports").status == 0
    files = [path for path in (built.results / "net/artifacts").rglob("*") if path.is_file()]
    assert len(files) > 5
    for path in files:
        content = path.read_bytes()
        assert content == (project.results / path.relative_to(built.results)).read_bytes(), path
        assert not any(
            str(place).encode() in content for place in (built.folder, ROOT, "site-packages")
        )


def test_kill_9_at_any_moment_is_followed_by_the_same_verdicts(project):
    project.case("other/1.npz", input=tiny.noise(1, 3, 4))
    steps = project.results / "steps.jsonl"
    for lag in (0.0, 0.02, 0.3):  # as a step commits, as it publishes, and inside the next
        size = steps.stat().st_size
        run = subprocess.Popen(
            project.command(), cwd=project.folder, start_new_session=True, stderr=subprocess.DEVNULL
        )
        deadline = time.monotonic() + 200
        while steps.stat().st_size == size and time.monotonic() < deadline:
            time.sleep(0.002)
        time.sleep(lag)
        os.killpg(run.pid, signal.SIGKILL)
        run.wait()
        assert not (project.results / "summary.json").exists()
    outcome = project.snakemake()
    assert outcome.status == 0, outcome.output
    assert outcome.verdicts.items() >= VERDICTS.items()


def test_a_second_run_in_the_same_folder_is_refused(project):
    from exportproof.cache.locks import lock_results

    with lock_results(project.results):
        outcome = project.snakemake()
    assert outcome.status != 0
    assert "Another run is already using" in outcome.output
    assert "Traceback" not in outcome.output


def test_clean_frees_only_what_no_result_uses(project, capfd):
    from exportproof.cli import main

    configure(project, gates={"atol": 0.004})
    project.compute()
    entries = project.results / ".store" / "entries"
    before = len(list(entries.iterdir()))
    assert main(["clean", str(project.results)]) == 0
    freed = before - len(list(entries.iterdir()))
    assert freed > 0
    assert f"in {freed} unused store entries" in capfd.readouterr().out
    shutil.rmtree(project.results / "net" / "artifacts")
    assert project.compute().computed == []
