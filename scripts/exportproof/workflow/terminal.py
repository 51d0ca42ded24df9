"""What Snakemake's main process tells the user: less chatter, and a sentence for known trouble."""

import logging
import os
import re
import sys
from pathlib import Path
from typing import NoReturn

from exportproof.engine.disks import FullDiskError, is_full
from exportproof.errors import DISK_ERRORS, FULL_DISK_STATUS, MEMORY_ADVICE, ExportproofError
from exportproof.workflow.internals import CHATTER, NO_OUTPUT, STOPPING, Snakemake

NOT_PASSED = "The run has not passed."
OUR_JOB = r"exportproof\.engine.*"
FULL = re.compile(rf"{OUR_JOB}exit status {FULL_DISK_STATUS}\b|{DISK_ERRORS.pattern}", re.DOTALL)
KILLED = re.compile(rf"{OUR_JOB}(SIGKILL|exit status 137)", re.DOTALL)


def quieten(snakemake: Snakemake, results: Path) -> None:
    """Steps print their own progress, and a run that does not pass has said why."""
    is_stopping = False

    def is_news(record: logging.LogRecord) -> bool:
        nonlocal is_stopping
        message = str(record.msg)
        if STOPPING.match(message):
            is_stopping = True
            record.msg = "Stopping. What has finished is kept."
        elif record.levelno >= logging.ERROR:
            if is_stopping:
                return False
            if FULL.search(message) or is_full(results):
                refuse(FullDiskError(results))
            if NO_OUTPUT.search(message):
                record.msg = "The file that was asked for could not be exported: see its log."
            if KILLED.search(message):
                cause = "A job was killed (SIGKILL), which usually means that memory ran out"
                record.msg = f"{cause}: {MEMORY_ADVICE}"
        return not (CHATTER.match(message) or NOT_PASSED in message)

    snakemake.filter_terminal(is_news)


def refuse(error: ExportproofError) -> NoReturn:
    """End the run. Snakemake would wrap any exception, SystemExit too, in a traceback."""
    try:
        print(error, file=sys.stderr, flush=True)
    finally:
        os._exit(2)
