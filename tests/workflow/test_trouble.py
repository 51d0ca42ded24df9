"""A full disk and a lack of memory get a sentence, and a run that is stopped leaves no process."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from exportproof.errors import describe
from tests.workflow import gains

ADVICE = "free some, use fewer --cores or smaller cases, and run again."


def test_a_full_disk_ends_the_run_with_one_sentence(project):
    full = "raise OSError(28, os.strerror(28))"
    gains.configure(project, {"a": full, "b": f"{full}  # too"})
    outcome = project.snakemake()
    assert (outcome.status, outcome.summary) == (2, None)
    assert outcome.output.endswith(
        "is full: free some space (`exportproof clean` removes old results) and run again.\n"
    )
    assert outcome.output.count("is full") == 1
    assert "Error" not in outcome.output


def test_running_out_of_memory_is_one_sentence_and_is_never_kept(project):
    bodies = {"array": "np.empty(2**60, np.uint8)", "killed": "os.kill(os.getpid(), 9)"}
    gains.configure(project, bodies)
    outcome = project.compute()
    assert outcome.row("net/array/python")["reasons"] == [
        f"case 0: the run broke: port.py, line 7: Memory ran out: {ADVICE}"
    ]
    assert outcome.row("net/killed/python")["reasons"] == [
        f"The backend was killed (SIGKILL), which usually means that memory ran out: {ADVICE}"
    ]
    assert {"qualify/net/array/python", "qualify/net/killed/python"} <= set(gains.stale(project))


def test_torchs_allocator_error_is_told_as_a_lack_of_memory():
    import torch

    with pytest.raises(RuntimeError) as caught:
        torch.empty(2**60, dtype=torch.uint8)
    assert describe(caught.value) == f"Memory ran out: {ADVICE}"


HANGS = """
import subprocess, time
subprocess.run("sleep 600 >/dev/null 2>&1 & echo $! > orphan", shell=True, start_new_session=True)
subprocess.Popen(["/bin/sleep", "600"], env={})
open("started", "w")
time.sleep(600)
"""


def wait_for(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_run_that_is_stopped_leaves_no_process(project, stop):
    if stop == signal.SIGTERM:  # in a backend's worker
        folder, command = project.folder / "port", project.command()
        gains.configure(project, {"port": HANGS})
    else:  # in a fork of the preloader
        folder, command = (
            project.folder / "source",
            [sys.executable, "-m", "exportproof.cli", "run", project.config],
        )
        gains.configure(project, {"port": "return 1"}, HANGS)
    with (project.folder / "output").open("w") as output:
        run = subprocess.Popen(command, cwd=project.folder, stdout=output, stderr=output)
    family = [psutil.Process(run.pid)]
    try:
        wait_for(lambda: (folder / "started").exists() or run.poll() is not None)
        family += [*family[0].children(True), psutil.Process(int((folder / "orphan").read_text()))]
        assert len(family) >= 7 - (sys.platform == "darwin")  # which has no preloader
        os.kill(run.pid, stop)
        assert run.wait(200) != 0
        wait_for(lambda: not any(map(is_alive, family)))
    finally:
        for process in filter(is_alive, family):
            process.kill()
    assert "memory" not in (project.folder / "output").read_text()
    assert "Error" not in (project.folder / "output").read_text()
