"""What Snakemake's main process tells the user: less chatter, and a sentence for known trouble."""

import logging
import os
import re
import sys
from pathlib import Path
from typing import NoReturn

from exportproof.disks import FullDiskError, is_full
from exportproof.errors import DISK_ERRORS, FULL_DISK_STATUS, MEMORY_ADVICE, ExportproofError

NOT_PASSED = "The run has not passed."
CHATTER = re.compile(r"Select jobs to|Execute \d+ jobs|Finished jobid")
STOPPING = re.compile(r"Will exit after finishing|Terminating processes on user request")
OUR_JOB = r"exportproof\.steps.*"
FULL = re.compile(rf"{OUR_JOB}exit status {FULL_DISK_STATUS}\b|{DISK_ERRORS.pattern}", re.DOTALL)
KILLED = re.compile(rf"{OUR_JOB}(SIGKILL|exit status 137)", re.DOTALL)


def quieten_snakemake(results: Path) -> None:
    """Steps print their own progress, and a run that does not pass has said why."""
    from snakemake.logging import logger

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
            if KILLED.search(message):
                cause = "A job was killed (SIGKILL), which usually means that memory ran out"
                record.msg = f"{cause}: {MEMORY_ADVICE}"
        return not (CHATTER.match(message) or NOT_PASSED in message)

    # On the terminal only: the log file and logger plugins get everything.
    for handler in logger.handlers:
        if type(handler).__name__ == "ColorizingTextHandler":
            handler.addFilter(is_news)


def refuse(error: ExportproofError) -> NoReturn:
    """End the run. Snakemake would wrap any exception, SystemExit too, in a traceback."""
    try:
        print(error, file=sys.stderr, flush=True)
    finally:
        os._exit(2)
