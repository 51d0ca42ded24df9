"""Wait for a child process within a time limit, and say how it ended."""

import contextlib
import os
import signal
import sys
import time
from typing import NoReturn

from exportproof.errors import FULL_DISK, FULL_DISK_STATUS, MEMORY_ADVICE


def wait(pid: int, timeout: float | None) -> int | None:
    """Its exit status, negative for a signal. None if it ran out of time, and was killed."""
    started = time.monotonic()
    try:
        while True:
            done, status = os.waitpid(pid, os.WNOHANG)
            if done:
                return os.waitstatus_to_exitcode(status)
            elapsed = time.monotonic() - started
            if timeout is not None and elapsed > timeout:
                kill_tree(pid)
                return None
            time.sleep(min(0.1, 0.002 + elapsed / 100))
    except KeyboardInterrupt:
        kill_tree(pid)
        raise


def ending(status: int | None, timeout: float | None) -> str:
    """The rest of a sentence about a process that left no answer."""
    if status is None or status == -signal.SIGALRM:
        return f"timed out, and was stopped at its time limit of {timeout:g} s (`timeout`)."
    if status == -signal.SIGKILL:
        return f"was killed (SIGKILL), which usually means that memory ran out: {MEMORY_ADVICE}"
    if status == FULL_DISK_STATUS:
        return f"stopped. {FULL_DISK}"
    if status < 0:
        return f"crashed with {signal.Signals(-status).name}."
    return f"crashed: its process exited with status {status} and no answer."


def expire_after(timeout: float) -> None:
    """End this process a little after its time limit, even if its parent has been killed."""
    signal.alarm(min(int(timeout) + 10, 2**30))


def leave(status: int) -> NoReturn:
    """End this process at once, even if its log is on a full disk."""
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)


def kill_tree(pid: int) -> None:
    import psutil

    with contextlib.suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in (*root.children(recursive=True), root):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
    os.waitpid(pid, 0)
