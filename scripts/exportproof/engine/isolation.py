"""Compute a step in a child process, so that a crash, a hang or a kill becomes its record."""

import faulthandler
import gc
import io
import os
import pickle
import shutil
import signal
import sys
import tempfile
import time
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from exportproof import parts
from exportproof.cache import watch
from exportproof.cache.sightings import Seen
from exportproof.cases import embedded
from exportproof.engine import progress
from exportproof.errors import FULL_DISK, FULL_DISK_STATUS, ExportproofError, describe, is_full_disk
from exportproof.locations import LAUNCHER
from exportproof.plan.steps import Step
from exportproof.processes import ending, expire_after, leave, wait
from exportproof.records import files
from exportproof.steps.job import Job


@dataclass(frozen=True)
class Outcome:
    error: str | None = None
    retry: bool = False
    facets: dict[str, str] = field(default_factory=dict)
    seen: Seen = field(default_factory=Seen)
    digests: dict[str, str] = field(default_factory=dict)  # that the step has taken itself


def compute(step: Step, job: Job, log: Path, timeout: float | None) -> Outcome:
    reply = job.out.with_suffix(".outcome")
    reply.unlink(missing_ok=True)
    sys.stdout.flush()
    sys.stderr.flush()
    # On Linux a fork is safe, and free: this process has started no thread and used no runtime.
    # macOS forbids its system libraries to a fork, and the Hub client asks one for the proxies.
    if sys.platform == "darwin":
        pid = _spawn(step, job, log, timeout, reply)
    elif not (pid := os.fork()):
        _as_child(step, job, log, timeout, reply)
    try:
        ended = wait(pid, timeout)
    finally:
        shutil.rmtree(_unpacked(job), ignore_errors=True)
    if ended == FULL_DISK_STATUS:
        return Outcome(FULL_DISK, retry=True)
    try:
        if ended == 0:
            return files.read(reply, Outcome)
    except ExportproofError:
        pass  # the user's code ended the process itself
    finally:
        reply.unlink(missing_ok=True)
    return Outcome(f"The {step.kind} step {ending(ended, timeout)}", retry=True)


def _unpacked(job: Job) -> Path:
    return job.out.with_suffix(".unpacked").absolute()


def _spawn(*request: object) -> int:
    with tempfile.TemporaryFile() as file:
        pickle.dump(request, file)
        file.seek(0)
        command = [sys.executable, str(LAUNCHER), "exportproof.engine.isolation"]
        as_input = [(os.POSIX_SPAWN_DUP2, file.fileno(), 0)]
        return os.posix_spawn(sys.executable, command, os.environ, file_actions=as_input)


def _as_child(step: Step, job: Job, log: Path, timeout: float | None, reply: Path) -> NoReturn:
    status = 1
    try:
        title = progress.title_of(step)
        job.say = progress.notes_on(title)
        _redirect(log)
        os.write(2, f"{title}: started at {time.strftime('%F %T')}\n".encode(errors="replace"))
        os.environ[embedded.FOLDER_VARIABLE] = str(_unpacked(job))
        gc.set_threshold(50_000)  # imports and exporters make millions of objects that all stay
        if timeout is not None:
            expire_after(timeout)
        files.write(reply, _run(step, job))
        status = 0
    except BaseException as error:
        status = FULL_DISK_STATUS if is_full_disk(error) else 1
    finally:
        leave(status)


def _run(step: Step, job: Job) -> Outcome:
    watch.forget()
    watch.start()
    watch.patch_readers()
    try:
        parts.module(f"steps.{step.kind}").run(step.spec, job)
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        known = isinstance(error, ExportproofError)
        return Outcome(
            describe(error) if known else f"The {step.kind} step broke: {describe(error)}",
            retry=True,
        )
    return Outcome(None, job.retry, job.facets, watch.seen(), job.digests)


def _redirect(log: Path) -> None:
    """No line waits in a buffer, here or in a worker, as a step that is stopped is killed."""
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    os.environ["PYTHONUNBUFFERED"] = "1"
    faulthandler.enable(2)
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        # Ctrl-C leaves the stack in the log at once, even from within compiled code.
        faulthandler.register(signal.SIGINT, 2, all_threads=False, chain=True)


if __name__ == "__main__":
    request = pickle.load(sys.stdin.buffer)
    watch.adopt_loaded()
    _as_child(*request)
