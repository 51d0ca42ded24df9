"""Pack the files that a manifest vouches for, and nothing else: no log, history or store."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from exportproof.cache.placing import stands_alone
from exportproof.errors import ExportproofError
from exportproof.evidence.archive import pack
from exportproof.evidence.integrity import Evidence, is_weights
from exportproof.privacy import private_part
from exportproof.records.manifest import FILE as MANIFEST
from exportproof.records.manifest import NO_WEIGHTS

TEXT = (".json", ".md", ".csv", ".tex", ".html", ".txt", ".py", ".yaml")


def bundle(evidence: Evidence, target: Path, weights: bool, check_privacy: bool = True) -> int:
    """The number of files in it."""
    if weights and evidence.absent:
        raise ExportproofError(
            f"These results came without their weights, such as {evidence.absent[0]}. "
            "Leave out --weights."
        )
    names = {MANIFEST, *evidence.checked} - (set() if weights else evidence.files_that(is_weights))
    members = {name: evidence.results / name for name in names}
    if check_privacy:
        _refuse_private(members)
    with tempfile.NamedTemporaryFile() as empty:
        if not weights:
            members[NO_WEIGHTS] = Path(empty.name)
        pack(members, target, evidence.files_that(stands_alone))
    return len(members)


def _refuse_private(members: Mapping[str, Path]) -> None:
    """Messages are cleaned as they are recorded. Cases and users' files cannot be."""
    for name, path in sorted(members.items()):
        if path.suffix in TEXT and (found := private_part(path.read_text(errors="replace"))):
            raise ExportproofError(
                f"{name} holds {found}, so no bundle was written. Take it out of the case or file "
                "that it comes from and run the workflow again, or pass --allow-private."
            )
