"""The state of the user's repository, as git tells it."""

import subprocess
from pathlib import Path


def git(project: Path, *arguments: str) -> str | None:
    """What a git command prints. None where there is no git, no repository or no commit."""
    command = ["git", "--no-optional-locks", "-C", str(project), *arguments]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=20, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.strip()
