"""One broken row must not take the others, the summary or the exit status with it."""

import pytest

from tests.workflow import tiny

pytestmark = pytest.mark.fresh_workers


def test_a_broken_export_a_crash_and_a_hang_are_an_error_row_each_on_every_run(project):
    tiny.write_project(project)
    artifacts = {
        "sound": {"python": "port.py:load"},
        "broken": {"format": "coreml", "precision": "fp16", "keep_fp32": [{"module": "nowhere"}]},
        "crashes": tiny.write_port(project, "crashes", "os.kill(os.getpid(), signal.SIGSEGV)"),
    }
    models = {"net": {**tiny.SOURCE, "artifacts": artifacts}}
    project.configure(models, backends=["coreml-emulated"])
    assert project.compute().verdicts["net/broken/coreml-emulated"] == "error"
    assert "nowhere" in project.compute().row("net/broken/coreml-emulated")["reasons"][0]

    # Everything slow is cached by now, so the limit can be short.
    del artifacts["broken"]
    artifacts["hangs"] = tiny.write_port(project, "hangs", "time.sleep(600)")
    project.configure(models, backends=["coreml-emulated"], timeout=8)
    for _ in range(2):
        outcome = project.snakemake()
        assert outcome.status == 1
        assert outcome.verdicts == {
            "net/sound/python": "pass",
            "net/crashes/python": "error",
            "net/hangs/python": "error",
        }
        assert "SIGSEGV" in outcome.row("net/crashes/python")["reasons"][0]
        assert "time limit of 8 s" in outcome.row("net/hangs/python")["reasons"][0]
        assert outcome.names("qualify") == {"net/crashes/python", "net/hangs/python"}
        assert "Traceback" not in outcome.output


@pytest.mark.parametrize(
    ("body", "verdict", "reason"),
    [
        ("return sound(x) * 1.02", "fail", "is off by"),
        ("return sound(x) * np.nan", "fail", "NaN or infinite"),
        ("return sound(x)[:1]", "fail", "has the shape [1, 3]"),
        ("return {'a': sound(x), 'b': sound(x)}", "fail", 'output "output" is missing'),
        ("return sound(x) + (len(calls) > 2)", "fail", "when it is run again"),
        ("return None", "error", "NoneType"),
        ("raise ValueError('no kernel')", "error", "line 8: ValueError: no kernel"),
        ("os._exit(0)", "error", "no answer"),
    ],
)
def test_a_wrong_port_does_not_pass(project, body, verdict, reason):
    tiny.write_project(project)
    project.configure(
        {"net": {**tiny.SOURCE, "artifacts": {"port": tiny.write_port(project, "wrong", body)}}},
        backends=["mlx"],
    )
    outcome = project.compute()
    row = outcome.row("net/port/python")
    assert (outcome.status, row["verdict"]) == (1, verdict)
    assert reason in " ".join(row["reasons"])


def test_weights_that_a_port_reads_in_compiled_code_are_watched(project):
    import numpy as np

    tiny.write_project(project)
    project.write(
        "gain.py",
        """
        import mlx.core as mx, port
        def load(folder):
            sound, gain = port.load(folder), mx.load("gain.npy")
            return lambda x: mx.array(sound(x)) * gain
    """,
    )
    np.save(project.folder / "gain.npy", np.ones(1, np.float32))
    project.configure(
        {"net": {**tiny.SOURCE, "artifacts": {"port": {"python": "gain.py:load"}}}},
        backends=["mlx"],
    )
    assert project.compute().verdicts == {"net/port/python": "pass"}
    np.save(project.folder / "gain.npy", np.zeros(1, np.float32))
    assert project.compute().verdicts == {"net/port/python": "fail"}


def test_nothing_passes_against_a_source_that_does_not_repeat_itself(project):
    tiny.write_project(project)
    project.write(
        "layers.py",
        "n = []\ndef activation(x):\n    n.append(1)\n    return x.tanh() + 1e-3 * len(n)\n",
    )
    artifacts = {"port": {"python": "port.py:load", "gates": {"atol": 1, "rtol": 1}}}
    project.configure({"net": {**tiny.SOURCE, "artifacts": artifacts}}, backends=["mlx"])
    row = project.compute().row("net/port/python")
    assert row["verdict"] == "fail"
    assert "does not repeat its own answer" in row["reasons"][0]


def test_a_source_with_unseeded_weights_is_the_same_model_in_every_step(project):
    tiny.write_project(project)
    project.write(
        "nets.py", tiny.NETS.replace("    return net", "    torch.seed()\n    return Net()")
    )
    project.configure(
        {"net": {**tiny.SOURCE, "artifacts": {"port": {"python": "port.py:load"}}}},
        backends=["mlx"],
    )
    assert project.compute().verdicts == {"net/port/python": "pass"}


def test_a_run_in_which_no_port_ran_does_not_pass(project):
    tiny.write_project(project)
    project.configure({"net": tiny.SOURCE}, backends=["torch"])
    outcome = project.compute()
    assert (outcome.status, outcome.verdicts) == (1, {"net/checkpoint/torch": "pass"})


def test_a_source_that_breaks_is_told_by_its_own_line(project):
    tiny.write_project(project)
    (project.folder / "weights.safetensors").unlink()
    project.configure(
        {"net": {**tiny.SOURCE, "artifacts": {"port": {"python": "port.py:load"}}}},
        backends=["mlx"],
    )
    (reason,) = project.compute().row("net/port/python")["reasons"]
    assert reason.startswith("nets.py, line 20: FileNotFoundError")
    assert str(project.folder) not in reason
    tiny.write_weights(project)
    assert project.compute().status == 0


def test_a_bad_config_is_refused_before_any_work(project):
    project.configure(
        {"net": {"source": "a/b", "artifacts": {"small": {"format": "onnx", "precison": "int8"}}}}
    )
    outcome = project.snakemake()
    assert outcome.status != 0
    assert outcome.output.splitlines()[-1] == (
        "config.yaml: models.net.artifacts.small.precison is not a setting. "
        'Did you mean "precision"?'
    )
    assert not project.results.exists()
