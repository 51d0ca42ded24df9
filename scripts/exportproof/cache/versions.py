"""The versions of installed packages, without importing them."""

import functools
import importlib.metadata
import re


@functools.cache
def version(package: str) -> str | None:
    """Without its `+local` part: torch is 2.13.0+cpu on Linux, and the same code on a Mac."""
    try:
        distribution = importlib.metadata.distribution(package)
    except importlib.metadata.PackageNotFoundError:
        return None
    # `distribution.version` parses the whole of a package's README, for every key of every run.
    text = distribution.read_text("METADATA") or ""
    line = re.search(r"^Version: *(\S+)", text, re.MULTILINE)
    return (line[1] if line else distribution.version).partition("+")[0]
