"""What Snakemake's main process tells the user: progress, and a sentence for known trouble."""

import atexit
import logging
import os
import re
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import NoReturn

from snakemake_interface_logger_plugins.common import LogEvent

from exportproof.engine import progress
from exportproof.engine.disks import FullDiskError, is_full
from exportproof.errors import DISK_ERRORS, FULL_DISK_STATUS, MEMORY_ADVICE, ExportproofError
from exportproof.locations import WORKFLOW
from exportproof.workflow.internals import CHATTER, CLOSING, NO_OUTPUT, STOPPING, Snakemake

NOT_PASSED = "The run has not passed."
OUR_JOB = r"exportproof\.engine.*"
FULL = re.compile(rf"{OUR_JOB}exit status {FULL_DISK_STATUS}\b|{DISK_ERRORS.pattern}", re.DOTALL)
KILLED = re.compile(rf"{OUR_JOB}(SIGKILL|exit status 137)", re.DOTALL)
ROUTINE = (LogEvent.RESOURCES_INFO, LogEvent.RUN_INFO, LogEvent.JOB_STARTED, LogEvent.PROGRESS)

_board = ExitStack()


def quieten(snakemake: Snakemake, results: Path) -> None:
    """Steps print their own progress, and a run that does not pass has said why."""
    is_ours = _is_ours(snakemake)
    is_stopping = is_explained = has_broken = False

    def is_news(record: logging.LogRecord) -> bool:
        nonlocal is_stopping, is_explained, has_broken
        message = str(record.msg)
        if not snakemake.runs_jobs:
            return not (is_ours and CHATTER.match(message))
        if STOPPING.match(message):
            record.msg = "Stopping. What has finished is kept."
            is_first, is_stopping = not is_stopping, True
            return is_first
        if record.levelno >= logging.ERROR:
            if is_stopping:
                return False
            if FULL.search(message) or is_full(results):
                refuse(FullDiskError(results))
            if NOT_PASSED in message:
                is_explained = True
                return False
            if NO_OUTPUT.search(message):
                is_explained = True
                record.msg = "The file that was asked for could not be exported: see its log."
                return True
            if KILLED.search(message):
                cause = "A job was killed (SIGKILL), which usually means that memory ran out"
                record.msg = f"{cause}: {MEMORY_ADVICE}"
            has_broken |= not (is_explained and CLOSING.match(message))
        if not is_ours:
            return True
        if CLOSING.match(message):
            return has_broken
        event = getattr(record, "event", None)
        if event == LogEvent.RUN_INFO and (jobs := getattr(record, "stats", None)):
            progress.counted(0, jobs["total"])
        elif event == LogEvent.PROGRESS:
            progress.counted(vars(record)["done"], vars(record)["total"])
        elif event == LogEvent.JOB_FINISHED:
            # A cluster's steps print to their jobs' logs, so there this is the only progress.
            return not (snakemake.is_local or message.endswith("gate)"))
        return not (event in ROUTINE or CHATTER.match(message))

    snakemake.filter_terminal(is_news)


def open_board(snakemake: Snakemake) -> None:
    """Show progress live, if the gate will run in this process and so can close the board."""
    if _is_ours(snakemake) and snakemake.uses_threads and progress.can_draw():
        from exportproof.engine.board import Board

        _board.enter_context(Board())
        atexit.register(close_board)


def close_board() -> None:
    _board.close()


def _is_ours(snakemake: Snakemake) -> bool:
    """The terminal is Snakemake's if the user asks for its output, or in another's workflow."""
    return snakemake.is_quiet and snakemake.main_folder == WORKFLOW


def refuse(error: ExportproofError) -> NoReturn:
    """End the run. Snakemake would wrap any exception, SystemExit too, in a traceback."""
    try:
        close_board()
        print(error, file=sys.stderr, flush=True)
    finally:
        os._exit(2)
