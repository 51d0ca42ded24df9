"""The digests by which a step names the results of earlier ones."""

from collections.abc import Mapping

from exportproof.cache.digests import digest_of
from exportproof.records.provenance import Provenance


def result_digest(files: Mapping[str, str], error: str | None) -> str:
    """What `Provenance.digest` holds."""
    return digest_of([files, error])


def origin(provenance: Provenance) -> str:
    """A step's files, with the code and versions that made them."""
    return digest_of([provenance.key, provenance.digest, provenance.watched])
