"""What `snakemake --report` shows. Which files there are depends on the records."""

from collections.abc import Callable
from pathlib import Path

from exportproof.cache.claims import claims

CATEGORIES = {
    "Summary": ("report.html", "summary.*", "manifest.json"),
    "Tables": ("tables/*.csv",),
    "Figures": ("figures/**/*.png",),
}


def attachments(results: Path, mark: Callable[..., str]) -> list[str]:
    """The files, each passed through `mark`, which is Snakemake's `report`."""
    ours = claims(results)
    return [
        mark(f"results/{name}", category=category, labels={"file": name})
        for category, patterns in CATEGORIES.items()
        for pattern in patterns
        for name in sorted(path.relative_to(results).as_posix() for path in results.glob(pattern))
        if name in ours
    ]
