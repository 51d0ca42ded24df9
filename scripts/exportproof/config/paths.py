"""The user's files, found from the config's folder and checked to be there."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from exportproof.config.problems import ConfigError, did_you_mean
from exportproof.sources.specs import Code, HubRepo


@dataclass(frozen=True)
class Project:
    folder: Path

    def locate(self, written: str) -> Path:
        """Links are kept: a file's companions and a venv's packages are beside the link."""
        return Path(os.path.normpath(self.folder / Path(written).expanduser()))

    def path(self, key: str, written: str) -> Path:
        path = self.locate(written)
        if path.exists():
            return path
        beside = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
        hint = did_you_mean(path.name, beside)
        if not hint.startswith("Did"):
            hint = "Paths are relative to the config file."
        raise ConfigError(key, f'is "{written}", but {path} does not exist. {hint}')

    def code(self, key: str, written: str, depends_on: Sequence[str] = ()) -> Code:
        file, _, name = written.rpartition(":")
        if not file.endswith(".py") or not name.isidentifier():
            raise ConfigError(key, f'is "{written}", but must have the form "file.py:name".')
        section = key.rpartition(".")[0]
        extra = tuple(self.path(f"{section}.depends_on", other) for other in depends_on)
        return Code(self.path(key, file).resolve(), name, extra)


def is_code(written: str) -> bool:
    return written.endswith(".py") or ".py:" in written


def is_hub_id(written: str) -> bool:
    return re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", written, re.ASCII) is not None


def is_commit(revision: str | None) -> bool:
    return re.fullmatch(r"[0-9a-f]{40}", revision or "") is not None


def hub_repo(key: str, repo: str, revision: str | None, pin: str) -> HubRepo:
    if not is_hub_id(repo):
        raise ConfigError(key, f'is "{repo}", but a Hub id has the form "owner/name".')
    return HubRepo(repo, revision, pin)
