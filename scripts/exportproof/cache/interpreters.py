"""What another Python has installed. It is asked, as its path may be a shim or a wrapper script."""

import subprocess
from pathlib import Path

from exportproof.cache.digests import Digests

SECONDS_TO_ANSWER = 120
MARK = "exportproof:"  # a wrapper may print lines of its own
QUESTION = f"""
import os, sys
folders = [entry for entry in sys.path if entry and os.path.isdir(entry)]
names = [n for f in folders for n in sorted(os.listdir(f)) if n.endswith(("-info", ".egg-link"))]
print("{MARK}", sys.implementation.name, *sys.version_info, *names)
"""


def fingerprint(python: Path, digests: Digests) -> object:
    try:
        with python.open("rb") as file:
            script = digests.file(python) if file.read(2) == b"#!" else None
        answer = subprocess.run(
            [python, "-c", QUESTION],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=SECONDS_TO_ANSWER,
        )
    except (OSError, subprocess.TimeoutExpired):
        return python.exists()  # the row then says what is wrong
    lines = answer.stdout.decode(errors="replace").splitlines()
    return [script, *(line.partition(MARK)[2] for line in lines if MARK in line)]
