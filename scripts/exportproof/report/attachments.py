"""What `snakemake --report` shows. The Snakefile imports this, so it imports nothing heavy."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from exportproof.cache.claims import claims

CATEGORIES = {
    "Summary": ("report.html", "summary.*", "manifest.json"),
    "Tables": ("tables/*.csv",),
    "Figures": ("figures/**/*.png",),
}


def attachments(
    workflow: Any, results: Path, mark: Callable[..., str]
) -> Callable[[Any], list[str]]:
    """Inputs for the last rule, each passed through Snakemake's `report`.

    They cannot be the summary rule's outputs, as which files there are depends on the records.
    A run has none, since its summary step may take them away.
    """

    def marked(_: Any) -> list[str]:
        if workflow.executor_plugin is not None:
            return []
        ours = claims(results)
        return [
            mark(f"results/{name}", category=category, labels={"file": name})
            for category, patterns in CATEGORIES.items()
            for pattern in patterns
            for name in sorted(
                path.relative_to(results).as_posix() for path in results.glob(pattern)
            )
            if name in ours
        ]

    return marked
