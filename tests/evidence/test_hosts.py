"""Results that move to a second host and back, and `merge`."""

import json
import shutil

import pytest

from exportproof.evidence.verifying import verify
from tests.project import Project
from tests.report.examples import copy_of, exportproof, host, reconfigure, write_onnx
from tests.workflow import tiny


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    """A run on "one", and a copy of it that went on on "two"."""
    root = tmp_path_factory.mktemp("hosts")
    one = tiny.write_project(Project(root / "on one"))
    artifacts = {
        "file": write_onnx(one, "net.onnx", bias=0.001),
        "mine": tiny.write_port(one, "mine", "return sound(x)"),
    }
    one.configure({"net": tiny.SOURCE | {"artifacts": artifacts}}, backends=["onnxruntime"])
    with host("one"):
        assert one.compute().status == 0
    two = copy_of(one, root / "on two")
    with host("two"):
        return one, two, two.compute()


@pytest.fixture
def both(hosts, tmp_path):
    return copy_of(hosts[1], tmp_path / "both")


def on_two(project):
    with host("two"):
        outcome = project.compute()
    assert verify(project.results).problems == []
    return outcome


def rows(summary):
    return {(r["host"].split("-")[1], r["artifact"]): r["verdict"] for r in summary["rows"]}


def set_gates(project, **gates):
    reconfigure(project, lambda config: config["models"]["net"].update(gates=gates))


def test_a_second_host_computes_only_its_own_rows_and_reports_both(hosts, both):
    outcome = hosts[2]
    assert outcome.kinds == {"qualify", "parity", "diagnose", "summary"}
    assert outcome.names("diagnose") == {"net/file/onnxruntime"}  # its bias makes it approximate
    assert rows(outcome.summary) == {
        (h, a): "pass" for h in ("one", "two") for a in ("file", "mine")
    }
    assert on_two(both).computed == []
    with host("one"):
        back = both.compute()
    assert back.kinds <= {"summary"}
    assert back.summary == outcome.summary


def test_changed_gates_judge_the_other_hosts_outputs_again(both):
    set_gates(both, atol=1e-5, rtol=1e-5)
    summary = on_two(both).summary
    assert rows(summary)["one", "file"] == "fail"
    record = json.loads((both.results / summary["rows"][0]["record"]).read_text())
    assert (record["verdict"], record["gates"]["atol"]) == ("fail", 1e-5)


def other_options(project):
    backend = {"name": "onnxruntime", "runtime": "onnxruntime", "inter_op_threads": 2}
    reconfigure(project, lambda config: config.update(backends=[backend]))


def damage(project):
    next(project.results.glob("net/runs/*-one-*/file/*/outputs/*")).write_bytes(b"")


@pytest.mark.parametrize(
    ("change", "kept", "note"),
    [
        (lambda p: write_onnx(p, "net.onnx", bias=0.002), {"mine"}, "another artifact"),
        (lambda p: p.case("cases/2.npz", x=tiny.noise(2, 2, 4)), set(), "another fixture"),
        (lambda p: p.write("port.py", tiny.PORT + "# edited\n"), {"file"}, "an edit to port.py"),
        (other_options, {"mine"}, "other backend options"),
        (damage, {"mine"}, "damaged"),
    ],
)
def test_a_stale_row_of_another_host_is_left_out_with_a_note(both, change, kept, note):
    change(both)
    summary = on_two(both).summary
    assert {artifact for label, artifact in rows(summary) if label == "one"} == kept
    assert [note in said for said in summary["notes"]] == [True]


def test_folders_of_an_artifact_that_is_no_longer_listed_are_ignored(both):
    reconfigure(both, lambda config: config["models"]["net"]["artifacts"].pop("mine"))
    summary = on_two(both).summary
    assert (set(rows(summary)), summary["notes"]) == ({("one", "file"), ("two", "file")}, [])


def test_another_hosts_error_fails_the_run(hosts, tmp_path, monkeypatch):
    project = copy_of(hosts[0], tmp_path / "copy")
    tiny.write_port(project, "mine", "return os._exit(3) if 'BREAK' in os.environ else sound(x)")
    with host("one"), monkeypatch.context() as patch:
        patch.setenv("BREAK", "1")
        project.compute()
    outcome = on_two(project)
    assert [rows(outcome.summary)[label, "mine"] for label in ("one", "two")] == ["error", "pass"]
    assert outcome.status == 1


def only_two(project):
    for folder in list(project.results.glob("net/*/*-one-*")):
        shutil.rmtree(folder)
    assert {label for label, _ in rows(on_two(project).summary)} == {"two"}


def test_merge_gives_the_report_that_one_folder_would(hosts, both, tmp_path, capsys):
    only_two(both)
    bundle = tmp_path / "two.tar.gz"
    exportproof(capsys, "bundle", both.results, "-o", bundle)
    one, whole = hosts[0].results, hosts[1].results
    for index, parts in enumerate([(one, bundle), (bundle, one), (one, whole)]):
        merged = tmp_path / f"merged {index}"
        assert exportproof(capsys, "merge", *parts, "-o", merged)[0] == 0
        assert verify(merged).problems == []
        assert (merged / "manifest.json").read_bytes() == (whole / "manifest.json").read_bytes()
    assert "exists already" in exportproof(capsys, "merge", one, bundle, "-o", merged)[1]


def test_merge_holds_every_host_to_the_first_folders_gates(hosts, both, tmp_path, capsys):
    set_gates(both, atol=1e-5, rtol=1e-5)
    only_two(both)
    merged = tmp_path / "merged"
    assert exportproof(capsys, "merge", both.results, hosts[0].results, "-o", merged)[0] == 1
    assert rows(json.loads((merged / "summary.json").read_text()))["one", "file"] == "fail"
    assert verify(merged).problems == []


def test_merge_keeps_a_backend_that_only_one_host_lists(hosts, both, tmp_path, capsys):
    backend = {"name": "plain", "runtime": "onnxruntime", "inter_op_threads": 2}
    reconfigure(both, lambda config: config["backends"].append(backend))
    on_two(both)
    merged = tmp_path / "merged"
    status, said = exportproof(capsys, "merge", hosts[0].results, both.results, "-o", merged)
    assert (status, "plain" in said, verify(merged).problems) == (0, True, [])


@pytest.mark.parametrize(
    ("change", "refusal"),
    [
        (lambda p: write_onnx(p, "net.onnx", bias=0.002), "another artifact"),
        (lambda p: p.case("cases/2.npz", x=tiny.noise(2, 2, 4)), "another fixture"),
        (lambda p: p.write("port.py", tiny.PORT + "# edited\n"), "another port.py"),
        (other_options, "other backend options"),
    ],
)
def test_merge_refuses_records_of_other_things(hosts, both, tmp_path, capsys, change, refusal):
    change(both)
    on_two(both)
    status, said = exportproof(
        capsys, "merge", hosts[0].results, both.results, "-o", tmp_path / "m"
    )
    assert (status, (tmp_path / "m").exists()) == (2, False)
    assert refusal in said


def test_each_host_keeps_its_own_timings_and_the_users_task_judges_both(moved):
    before = json.loads((moved.results / "summary.json").read_text())["rows"]
    reconfigure(moved, lambda config: config["models"]["worded"]["artifacts"].pop("leaky"))
    summary = on_two(moved).summary
    theirs = [row for row in summary["rows"] if row["host"] == before[0]["host"]]
    assert theirs == before[:4]
    ours = [row for row in summary["rows"] if row not in theirs]
    assert [row["verdict"] for row in ours] == [row["verdict"] for row in theirs]
    assert ours[0]["latency_ms"] not in (None, theirs[0]["latency_ms"])
    assert len(summary["recommendations"]) == 4
