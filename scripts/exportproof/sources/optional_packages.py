"""The libraries of single model families, which are installed as extras."""

import importlib.util

from exportproof.cache import watch
from exportproof.errors import ExportproofError


def require_extra(extra: str, *packages: str) -> None:
    """Check that the packages are installed, and tie the step's result to their versions."""
    watch.packages.update(packages)
    for package in packages:
        if importlib.util.find_spec(package) is None:
            raise ExportproofError(
                f"This model needs the package {package}, which is not installed. "
                f'Run: pip install "exportproof[{extra}]"'
            )
