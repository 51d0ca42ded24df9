"""A small process that ends a run's jobs, and all that they started, when the run itself ends.

It reads a pipe that the kernel closes when the main process dies, however it dies. It knows the
run's processes by a variable in their environment, which outlasts their parents and sessions.
A cluster's jobs have no such variable, and are the scheduler's to end.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress

from exportproof.locations import LAUNCHER

# Every child of Snakemake inherits RUN. Only ours copy it to JOB: a workflow that has this one as
# a module keeps its own processes. The command stays the same from run to run, as Snakemake wants.
RUN, JOB = "EXPORTPROOF_RUN", "EXPORTPROOF_JOB"
MARK = f'{JOB}="${{{RUN}:-}}" '


def start() -> dict[str, str]:
    """Returns the variables for a process of the run that is no job."""
    token = os.urandom(16).hex()
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    subprocess.Popen(
        [sys.executable, LAUNCHER, __name__, token],
        stdin=reading,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    os.close(reading)
    # Snakemake catches SIGTERM, and waits for its jobs. This sends the pipe each signal's number.
    with suppress(ValueError):  # it is not the main thread, so Snakemake catches nothing
        signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    os.environ[RUN] = token
    return {JOB: token}


def _end_all(token: str) -> None:
    import psutil

    def is_ours(process: psutil.Process) -> bool:
        with suppress(psutil.Error, OSError):
            variables = process.environ()
            is_shell = variables.get(RUN) == token and any(MARK in w for w in process.cmdline())
            return is_shell or variables.get(JOB) == token
        return False

    # They are stopped first, so that none starts another unseen, or records its child's death.
    stopped: set[psutil.Process] = set()
    while True:
        found = set(filter(is_ours, psutil.process_iter()))
        for process in list(found):
            with suppress(psutil.Error):
                found.update(process.children(recursive=True))
        if found <= stopped:
            break
        for process in found - stopped:
            with suppress(psutil.Error):
                process.suspend()
        stopped |= found
    for process in stopped:
        with suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it goes last, when the pipe is closed
    while signals := os.read(0, 64):
        if {signal.SIGTERM, signal.SIGINT} & set(signals):
            _end_all(sys.argv[1])
    _end_all(sys.argv[1])
