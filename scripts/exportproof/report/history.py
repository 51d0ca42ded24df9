"""Earlier runs' summaries, kept under history/ by time and git commit, and never overwritten."""

import subprocess
from datetime import UTC, datetime
from pathlib import Path

from exportproof.records import files

FOLDER = "history"
ENTRY = "????-??-??T??????.???Z-*.json"


def kept(results: Path) -> list[Path]:
    """The oldest first."""
    return sorted((results / FOLDER).glob(ENTRY))


def keep(results: Path, project: Path) -> None:
    """Add the current summary, unless it is the newest entry already."""
    summary, earlier = (results / "summary.json").read_bytes(), kept(results)
    if earlier and earlier[-1].read_bytes() == summary:
        return
    folder = results / FOLDER
    folder.mkdir(exist_ok=True)
    commit = _commit(project)
    while (entry := folder / f"{_now()}-{commit}.json").exists():
        pass
    files.replace(entry, summary)  # a copy, as a link would follow an edit of summary.json


def _now() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H%M%S.%f}"[:-3] + "Z"


def _commit(project: Path) -> str:
    command = ["git", "--no-optional-locks", "describe", "--always", "--dirty", "--exclude=*"]
    try:
        done = subprocess.run(command, cwd=project, capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return "no-commit"
    return done.stdout.strip() or "no-commit"
