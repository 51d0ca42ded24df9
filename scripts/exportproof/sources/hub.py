"""Files from the Hugging Face Hub, at a commit that stays put."""

import errno
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, constants, hf_hub_download, snapshot_download
from huggingface_hub import errors as hub_errors

from exportproof.cache import watch
from exportproof.cache.digests import files_under
from exportproof.errors import ExportproofError, describe
from exportproof.sources.patience import LONGEST_PAUSE, PAUSES, BusyError, patiently
from exportproof.sources.specs import HubRepo

SECONDS_TO_ANSWER = 30
UNWRITABLE = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES)


class Snapshot:
    """One commit of a repo. A branch or tag is resolved once, and recorded in results/."""

    def __init__(self, source: HubRepo, results: Path):
        self.repo = source.repo
        asked = {"repo": source.repo, "revision": source.revision}
        pin = results / source.pin
        pinned = _read(pin)
        revision = source.revision
        if pinned.items() >= asked.items():
            revision = pinned.get("commit", revision)
        pin.parent.mkdir(parents=True, exist_ok=True)
        self.commit, self.names = self._list(revision, pin.with_suffix(".files"))
        if self.commit != source.revision:
            pin.write_text(json.dumps({**asked, "commit": self.commit}, indent=1) + "\n")
            watch.files.add(pin)

    def fetch(self, name: str, target: Path) -> None:
        """Copy one file, with no link: a change to results/ must never reach the Hub's cache."""
        try:
            cached = patiently(lambda: hf_hub_download(self.repo, name, revision=self.commit))
        except Exception as error:
            raise ExportproofError(self._explain(error, self.commit)) from error
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(cached, target)

    def _list(self, revision: str | None, listing: Path) -> tuple[str, list[str]]:
        """The commit and its files, kept so that offline a partial download never looks whole."""
        try:
            info = patiently(
                lambda: HfApi().model_info(self.repo, revision=revision, timeout=SECONDS_TO_ANSWER)
            )
        except Exception as error:
            answered = (hub_errors.RepositoryNotFoundError, hub_errors.RevisionNotFoundError)
            if not isinstance(error, answered) and (folder := self._cached(revision)):
                return folder.name, _read(listing).get(folder.name) or files_under(folder)
            raise ExportproofError(self._explain(error, revision)) from error
        names = [file.rfilename for file in info.siblings or ()]
        listing.write_text(json.dumps({info.sha: names}))
        return str(info.sha), names

    def _cached(self, revision: str | None) -> Path | None:
        try:
            return Path(
                snapshot_download(
                    self.repo, revision=revision, local_files_only=True, allow_patterns=[]
                )
            )
        except (OSError, ValueError):
            return None

    def _explain(self, error: Exception, revision: str | None) -> str:
        if isinstance(error, BusyError):
            return f"{self.repo} was not downloaded: {_busy(error)}"
        status = _status(error)
        causes = (error, error.__cause__)
        if any(isinstance(cause, hub_errors.GatedRepoError) for cause in causes):
            return (
                f"{self.repo} is gated. Accept its terms at https://huggingface.co/{self.repo}, "
                "and log in with `hf auth login` or set HF_TOKEN."
            )
        if isinstance(error, hub_errors.RevisionNotFoundError):
            return f'{self.repo} has no revision "{revision}". Check `revision`.'
        if isinstance(error, hub_errors.RepositoryNotFoundError) or status in (401, 403, 404):
            return (
                f"{self.repo} is no local folder, and the Hub does not have it or will not "
                "give it to you. Check the spelling; for a private repo, run `hf auth login`."
            )
        if constants.HF_HUB_OFFLINE:
            return f"{self.repo} has not been downloaded yet, and HF_HUB_OFFLINE is set."
        if isinstance(error, OSError) and error.errno in UNWRITABLE:
            return (
                f"{self.repo} cannot be saved in the Hub's cache: {error.strerror}. Put that "
                "right, or set HF_HOME to another place."
            )
        answered = status or _status(error.__cause__)
        cause = f"answered {answered}" if answered else f"is unreachable ({describe(error, 160)})"
        return (
            f"{self.repo} was not downloaded: the Hub {cause}. "
            "Check the network, or point `source` at a local folder."
        )


def fetch_all(
    snapshot: Snapshot,
    select: Callable[[list[str]], list[str]],
    subfolder: str | None,
    target: Path,
) -> list[str]:
    prefix = f"{subfolder.strip('/')}/" if subfolder else ""
    names = select(
        [name.removeprefix(prefix) for name in snapshot.names if name.startswith(prefix)]
    )
    for name in names:
        snapshot.fetch(prefix + name, target / name)
    return names


def _status(error: BaseException | None) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _busy(error: BusyError) -> str:
    how = f"in {len(PAUSES) + 1} tries"
    if error.seconds > LONGEST_PAUSE:
        how = f"and asks for a pause of {error.seconds:,.0f} s"
    if error.status == 429:
        return (
            f"the Hub's rate limit is reached (it answered {error} {how}). Run again later. "
            "Logging in with `hf auth login`, or setting HF_TOKEN, raises the limit."
        )
    return f"the Hub has a server error (it answered {error} {how}). Run again later."


def _read(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_text()))
    except (OSError, ValueError, TypeError):
        return {}
