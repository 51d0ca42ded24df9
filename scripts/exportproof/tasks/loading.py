"""A task by its name in the config."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from exportproof import parts, registry
from exportproof.errors import ExportproofError
from exportproof.sources.specs import Code
from exportproof.sources.user_code import load_attribute
from exportproof.tasks.protocol import Task


def make_task(
    name: str | Code,
    checkpoint: Path | None = None,
    options: Mapping[str, Any] | None = None,
    trust_remote_code: bool = False,
) -> Task:
    if isinstance(name, Code):
        kind = load_attribute(name.file, name.name)
        if not (isinstance(kind, type) and issubclass(kind, Task)):
            raise ExportproofError(f"{name} must be a subclass of exportproof.tasks.Task.")
    else:
        entry = registry.TASKS[name]
        kind = getattr(parts.module(entry.module), entry.name)
    return kind(checkpoint, options, trust_remote_code)
