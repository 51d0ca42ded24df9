"""Import torch and the exporters once a run, rather than once a step.

On a small model the imports are most of an export. So a server imports what a step asks for, and
forks a child to do the step. It never does any work itself, so every child starts clean. Backends
never run here, and a job that cannot reach the server simply does its step alone.
"""

import atexit
import contextlib
import gc
import importlib
import json
import os
import select
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from exportproof.locations import LAUNCHER
from exportproof.plan.steps import Plan, Step
from exportproof.workers.environment import HUGE_PAGES, ONE_THREAD

DONE = b"done"


def start(plan_file: Path, modules: Iterable[str], variables: Mapping[str, str]) -> Path | None:
    """Start the server, which imports `modules` at once and ends with this process.

    Returns the path of its socket.
    """
    if sys.platform != "linux":  # a fork is not safe once Apple's frameworks are loaded
        return None
    folder = Path(tempfile.mkdtemp(prefix="exportproof-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(str(folder / "socket"))
        except OSError:  # a long TMPDIR
            return None
        listener.listen()
        server = subprocess.Popen(
            [sys.executable, LAUNCHER, __name__, plan_file, str(listener.fileno()), *modules],
            stdin=subprocess.PIPE,  # closed by the kernel if we are killed, which ends the server
            pass_fds=[listener.fileno()],
            env=HUGE_PAGES | os.environ | ONE_THREAD | dict(variables),
        )
    atexit.register(server.kill)
    return folder / "socket"


def delegate(address: Path, step: Step, log: Path, threads: int) -> bool:
    """Whether the server brought the step up to date."""
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(address))
            connection.sendall(json.dumps([step.id, str(log), threads]).encode() + b"\n")
            return connection.recv(len(DONE), socket.MSG_WAITALL) == DONE
    except OSError:
        return False


def _serve(plan_file: Path, listener: socket.socket) -> None:
    from exportproof.engine.foresight import fixture_beside

    while listener in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as connection, connection.makefile() as request:
            step_id, log, threads = json.loads(request.readline())
            plan = Plan.read(plan_file)
            step = next(step for step in plan.steps if step.id == step_id)
            # An export imports its converter by itself if that lets its fixture start sooner.
            shared = (fixture_beside(plan, step, threads) or step).preload
            with contextlib.suppress(OSError):  # such as a full disk, which the job will meet too
                _preload(shared, Path(log))
            if os.fork() == 0:
                listener.close()
                _update(plan, step, Path(log), threads, connection)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass  # reap the children that have ended


def _preload(modules: Iterable[str], log: Path) -> None:
    from exportproof.cache import watch

    watch.start()
    watch.patch_readers()
    # Their logging handlers keep the stream that they find, so it is the descriptor that moves.
    terminal = os.dup(2)
    with log.open("ab") as file:
        os.dup2(file.fileno(), 2)
    gc.disable()
    try:
        for name in modules:
            with contextlib.suppress(Exception):  # the step will meet this itself, and report it
                importlib.import_module(name)
    finally:
        os.dup2(terminal, 2)
        os.close(terminal)
    watch.adopt_loaded()
    gc.freeze()
    gc.enable()


def _update(plan: Plan, step: Step, log: Path, threads: int, connection: socket.socket) -> None:
    from exportproof.engine import foresight
    from exportproof.engine.updating import Updater

    try:
        foresight.update(Updater(plan, log, threads=threads), step)
        connection.sendall(DONE)
    finally:
        os._exit(0)


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        _preload(sys.argv[3:], Path(os.devnull))
        _serve(Path(sys.argv[1]), socket.socket(fileno=int(sys.argv[2])))
    os._exit(0)
