"""The machine that ran a row."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Host:
    """`host.json`, beside each run and each model's timings. It names no machine, user or path."""

    id: str
    os: str
    architecture: str
    cpu: str
    accelerator: str | None
    os_version: str | None = None
    physical_cores: int | None = None
    logical_cores: int | None = None
    instruction_sets: tuple[str, ...] = ()  # those that decide which kernels a runtime picks
    memory_bytes: int | None = None
    python: str | None = None
    packages: dict[str, str] = field(default_factory=dict)
    git_commit: str | None = None  # of the user's project, when the record was made
    git_dirty: bool | None = None  # whether a tracked file differed from that commit
