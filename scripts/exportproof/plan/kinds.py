"""The kinds of step: one for each rule, and for each module of `steps/`."""

from dataclasses import dataclass

from exportproof.records.provenance import FILE

ROW = "{host}/{artifact}/{backend}"


@dataclass(frozen=True)
class Kind:
    folder: str  # under results/, as is the log
    log: str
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
    "checkpoint": Kind("{model}/checkpoint", "{model}/logs/checkpoint.log"),
    "export": Kind("{model}/artifacts/{artifact}", "{model}/logs/export/{artifact}.log"),
    "fixture": Kind("{model}/fixtures/{artifact}", "{model}/logs/fixture/{artifact}.log"),
    "qualify": Kind(
        "{model}/runs/" + ROW,
        "{model}/logs/qualify/{artifact}/{backend}.log",
        workers=("workers.qualify",),
        on_host=True,
    ),
    "parity": Kind(
        "{model}/rows/" + ROW,
        "{model}/logs/parity.log",
        index="{model}/verdicts.json",
        reports_errors=True,
        is_quick=True,
    ),
    "diagnose": Kind(
        "{model}/diagnoses/" + ROW,
        "{model}/logs/diagnose.log",
        index="{model}/diagnoses.json",
        reports_errors=True,
        only_if=("parity", "doubt"),
    ),
    "benchmark": Kind(
        "{model}/timings/{host}",
        "{model}/logs/benchmark.log",
        workers=("timing.worker", "timing.profiler"),
        on_host=True,
        reports_errors=True,
    ),
    "summary": Kind(".", "logs/summary.log", reports_errors=True, is_quick=True),
}
