"""Earlier runs' summaries, kept under history/ by time and git commit, and never overwritten."""

from datetime import UTC, datetime
from pathlib import Path

from exportproof.hosts.git import git
from exportproof.records import files

FOLDER = "history"
ENTRY = "????-??-??T??????.???Z-*.json"


def kept(results: Path) -> list[Path]:
    """The entries of the history, the oldest first."""
    return sorted((results / FOLDER).glob(ENTRY))


def keep(results: Path, project: Path) -> None:
    """Add the current summary, unless it is the newest entry already."""
    summary, earlier = (results / "summary.json").read_bytes(), kept(results)
    if earlier and earlier[-1].read_bytes() == summary:
        return
    folder = results / FOLDER
    folder.mkdir(exist_ok=True)
    commit = git(project, "describe", "--always", "--dirty", "--exclude=*") or "no-commit"
    while (entry := folder / f"{_now()}-{commit}.json").exists():
        pass
    files.replace(entry, summary)  # a copy, as a link would follow an edit of summary.json


def _now() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H%M%S.%f}"[:-3] + "Z"
