"""The kinds of step: one for each rule, and for each module of `steps/`."""

from dataclasses import dataclass

from exportproof.records.provenance import FILE

ROW = "{host}/{artifact}/{backend}"


@dataclass(frozen=True)
class Kind:
    role: str  # what a row calls it
    folder: str  # under results/, as is the log
    log: str
    description: str | None = None  # its one file beside weights, which libraries load by folder
    workers: tuple[str, ...] = ()  # what it starts as processes, each under the time limit
    on_host: bool = False  # its result holds only for the kind of machine that computed it
    # One job does all of a model's rows, as each takes less time than starting a process. This
    # file, which lists their folders, is the job's output.
    index: str | None = None
    reports_errors: bool = False  # of the steps before it; the other kinds pass them along
    is_quick: bool = False  # so nothing is printed when it starts
    only_if: tuple[str, str] | None = None  # an input's role, and a facet that must not be empty

    @property
    def output(self) -> str:
        """The first file that its rule declares."""
        return self.index or f"{self.folder}/{FILE}".removeprefix("./")


KINDS = {
    "checkpoint": Kind(
        "checkpoint", "{model}/checkpoint", "{model}/logs/checkpoint.log", "checkpoint.json"
    ),
    "export": Kind(
        "artifact",
        "{model}/artifacts/{artifact}",
        "{model}/logs/export/{artifact}.log",
        "artifact.json",
    ),
    "fixture": Kind(
        "fixture", "{model}/fixtures/{artifact}", "{model}/logs/fixture/{artifact}.log"
    ),
    "qualify": Kind(
        "run",
        "{model}/runs/" + ROW,
        "{model}/logs/qualify/{artifact}/{backend}.log",
        workers=("workers.qualify",),
        on_host=True,
    ),
    "parity": Kind(
        "parity",
        "{model}/rows/" + ROW,
        "{model}/logs/parity.log",
        index="{model}/verdicts.json",
        reports_errors=True,
        is_quick=True,
    ),
    "diagnose": Kind(
        "diagnosis",
        "{model}/diagnoses/" + ROW,
        "{model}/logs/diagnose.log",
        index="{model}/diagnoses.json",
        reports_errors=True,
        only_if=("parity", "doubt"),
    ),
    "benchmark": Kind(
        "timings",
        "{model}/timings/{host}",
        "{model}/logs/benchmark.log",
        workers=("timing.worker", "timing.profiler"),
        on_host=True,
        reports_errors=True,
    ),
    "summary": Kind("summary", ".", "logs/summary.log", reports_errors=True, is_quick=True),
}


def place(template: str, name: str, host: str = "") -> str:
    """One of a kind's paths, for the step of that name."""
    parts = dict(zip(("model", "artifact", "backend"), name.split("/"), strict=False))
    return template.format(host=host, **parts)


def holds_weights(kind: str) -> bool:
    return kind in KINDS and KINDS[kind].description is not None
