"""The versions of installed packages, without importing them."""

import functools
import importlib.metadata
import re
from collections.abc import Mapping


def are_installed(versions: Mapping[str, str | None]) -> bool:
    return all(version(package) == used for package, used in versions.items())


@functools.cache
def version(package: str) -> str | None:
    """A version less its `+local` part: torch is 2.13.0+cpu on Linux, and the same on a Mac."""
    try:
        distribution = importlib.metadata.distribution(package)
    except importlib.metadata.PackageNotFoundError:
        return None
    # `distribution.version` parses the whole of a package's README, for every key of every run.
    text = distribution.read_text("METADATA") or ""
    line = re.search(r"^Version: *(\S+)", text, re.MULTILINE)
    return (line[1] if line else distribution.version).partition("+")[0]
