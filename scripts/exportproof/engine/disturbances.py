"""Which of the files that a step used count for its result, and which changed while it ran."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from exportproof.cache.digests import stamp_of
from exportproof.cache.sightings import Seen
from exportproof.records.provenance import FILE
from exportproof.steps.job import Job


def beyond_key(seen: Seen, job: Job) -> Seen:
    """Without the step's own output, and the results of earlier steps, which its key covers."""
    folders = {job.folder(role) for role in job.inputs}
    covered = {job.out} | {
        job.folder(role) / name.partition("/")[0]
        for role, receipt in job.inputs.items()
        for name in (*receipt.provenance.files, FILE)
    }

    def counts(name: str) -> bool:
        path = Path(name)
        return path not in folders and covered.isdisjoint((path, *path.parents))

    return dataclasses.replace(
        seen,
        files={name: stamp for name, stamp in seen.files.items() if counts(name)},
        searches=[search for search in seen.searches if counts(search.place)],
        changed=list(filter(counts, seen.changed)),
        rewritten=list(filter(counts, seen.rewritten)),
        created=list(filter(counts, seen.created)),
    )


def changed_files(seen: Seen, keyed: Mapping[str, str]) -> list[str]:
    """Asked once their digests are taken, so that those are of what the step read."""
    stamps = (*keyed.items(), *seen.files.items())
    return seen.changed + [name for name, stamp in stamps if stamp_of(Path(name)) != stamp]
