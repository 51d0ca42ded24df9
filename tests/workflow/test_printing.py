"""What a run prints, piped and on a terminal, and what its logs hold when it is stopped."""

import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.workflow.test_trouble import wait_for

ENVIRONMENT = {k: v for k, v in os.environ.items() if k != "PYTHONUNBUFFERED"} | {"TERM": "xterm"}


def command_for(project, body):
    """A run that needs no torch. `body` is what its port does when it is loaded."""
    project.write("port.py", f"import os, time\ndef load(folder):\n    {body}\n")
    project.case("x.npz", x=[1.0], reference_output=[1.0])
    model = {"reference": "x.npz", "artifacts": {"port": {"python": "port.py:load"}}}
    project.configure({"m": model})
    return [sys.executable, "-m", "exportproof.cli", "run", project.config, "-d", project.folder]


def piped(command):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "env": ENVIRONMENT}
    done = subprocess.run(command, text=True, timeout=200, **options)
    return done.returncode, done.stdout


def test_a_piped_run_is_a_line_a_step_and_ends_on_its_failed_verdict(project):
    command = command_for(project, "return lambda x: 2 * x")
    status, output = piped(command)
    progress, table = output.split("\n\nm\n")
    first, *steps = progress.splitlines()
    assert (status, first) == (1, "7 steps to run")
    assert [line for line in steps if not re.fullmatch(r"\w+ +m( / \w+)*( …|: .+)", line)] == []
    assert "qualify    m / port / python …" in steps
    ending = f"FAILED: 1 fail.\n  m / port / python fails.\nReport: {project.results}/report.html\n"
    assert table.endswith(ending)

    bare = project.snakemake().output
    assert bare.partition("\n")[2] == f"\nm\n{table}"  # after the line that names the profile
    assert "Building DAG" in piped([*command, "--verbose"])[1]


def test_a_job_that_breaks_keeps_snakemakes_account_of_it(project):
    command_for(project, "return lambda x: x")
    outcome = project.snakemake(env={"BASH_ENV": str(project.write("broken.sh", "exit 3"))})
    assert outcome.status == 1
    assert "exit status 3" in outcome.output and "Complete log(s)" in outcome.output


@pytest.fixture
def terminal():
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    shown = bytearray()

    def read():
        with suppress(BlockingIOError):
            while True:
                shown.extend(os.read(ours, 65536))
        return re.sub(r"\x1b\[[\d;]*m", "", shown.decode(errors="replace"))

    yield theirs, read
    os.close(ours)
    os.close(theirs)


def test_a_terminal_shows_the_running_step_and_its_log_says_where_ctrl_c_found_it(
    project, terminal
):
    screen, shown = terminal
    command = command_for(project, "print('warming up'); time.sleep(600)")
    log = project.results / "m/logs/qualify/port/python.log"
    options = {"stdout": screen, "stderr": screen, "env": ENVIRONMENT, "start_new_session": True}
    # A shell's background job, as pytest may be, ignores Ctrl-C and hands that on.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    run = subprocess.Popen(command, **options)
    try:
        board = re.compile(r"qualify    m / port / python 0:\d\d\s+\S+ +\d of 7 done, \d+:\d\d")
        wait_for(lambda: board.search(shown()) and log.exists() and "warming" in log.read_text())
        os.killpg(run.pid, signal.SIGINT)
        wait_for(lambda: shown() and run.poll() is not None)
    finally:
        run.kill()
    assert run.returncode == 1
    assert "Stopping. What has finished is kept." in shown()
    assert "Error" not in shown() and "Traceback" not in shown()
    assert shown().endswith("\x1b[2K")  # the board is erased
    assert log.read_text().startswith("qualify    m / port / python: started at")
