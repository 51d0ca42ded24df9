"""The saved files of an artifact under repair, in any format. Each trial replaces them."""

import contextlib
import dataclasses
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import ClassVar

from exportproof.arrays import Arrays
from exportproof.backends.protocol import Session
from exportproof.exporting.describing import artifact_of, described
from exportproof.exporting.repair.checks import Checks
from exportproof.exporting.repair.generation import GenerationChecks
from exportproof.exporting.specs import Conversion
from exportproof.formats.protocol import Exportable
from exportproof.formats.selectors import across_graphs, pin_of
from exportproof.records.artifacts import Artifact, ExportOptions, Repair, Selector
from exportproof.tasks.protocol import Generator
from exportproof.tasks.source import Source

HELD_OUT, HELD_OUT_SEED = 6, 1  # variations of the cases, besides the stress inputs
UNSTEADY = "No search was made, as the source does not repeat its own answer."
ADVICE = "Use more bits, or write looser gates if this will do"


class SavedFiles(ABC):
    """They start as the plain export."""

    format: ClassVar[str]

    def __init__(self, models: Mapping[str, Exportable], precision: str, folder: Path):
        self.models, self.precision, self.folder = models, precision, folder
        self.options: ExportOptions | None = None
        self.sessions: dict[str, Session] = {}
        self.write(())
        self._plain = self._described()

    @abstractmethod
    def _write(self, graph: str, options: ExportOptions) -> Path: ...

    @abstractmethod
    def _open(self, path: Path) -> Session: ...

    def _arithmetics(self) -> Iterator[None]:
        """Sets the files up for each of the ways of computing that they must pass under."""
        yield

    def write(self, recipe: tuple[Selector, ...], precision: str = "") -> None:
        if (options := ExportOptions(precision or self.precision, recipe)) != self.options:
            self.options, self.sessions = options, {}
            with across_graphs(recipe, len(self.models)):
                self.paths = {graph: self._write(graph, options) for graph in self.models}

    def open(self) -> dict[str, Session]:
        self.sessions = self.sessions or {n: self._open(path) for n, path in self.paths.items()}
        return self.sessions

    @contextlib.contextmanager
    def checked(self, source: Source, conversion: Conversion) -> Iterator[Checks]:
        kind = GenerationChecks if isinstance(source.task, Generator) else Checks
        with tempfile.TemporaryDirectory(prefix="exportproof-") as scratch:
            self.checks = kind(source, conversion, self._plain, Path(scratch))
            yield self.checks

    def episode(self, inputs: Arrays) -> Arrays:
        self._reset()
        return self.checks.episode(self._call, inputs, self._reset)

    def at_once(self, inputs: Arrays) -> Arrays:
        self._reset()
        return self.checks.at_once(self._call, inputs)

    def repair(self, trials: int, failure: str | None) -> Repair:
        """The record of the files as they are, but for the share that is the format's to say."""
        assert self.options is not None
        checks, recipe = self.checks, self.options.keep_fp32
        unseen = [*checks.variations(HELD_OUT, HELD_OUT_SEED), *checks.stress]
        judge = checks.judge.without_budget  # which is for the cases, and counts none of these
        held_out = [
            o for _ in self._arithmetics() for o in checks.outcomes(self.episode, unseen, judge)
        ]
        failed = {
            outcome.check: outcome for outcome in held_out if outcome.result.problems
        }.values()
        remark = failure or (None if recipe else f"Plain {self.name} passes as it is.")
        return Repair(
            found=failure is None,
            recipe=recipe,
            pin=pin_of(recipe),
            fp16_share=0.0,
            size_ratio=(self._described().size_bytes or 0) / (self._plain.size_bytes or 1),
            trials=trials,
            held_out_passed=len(unseen) - len(failed),
            held_out_total=len(unseen),
            notes=(
                *filter(None, [remark]),
                *(f"Not used by the search, and failed: {checks.problem([o])}" for o in failed),
            ),
        )

    def artifact(self, repair: Repair | None = None) -> Artifact:
        artifact = artifact_of(self.format, self.precision, self.paths)
        return dataclasses.replace(artifact, repair=repair)

    @property
    def name(self) -> str:
        """Of the precision, in a sentence."""
        return self.precision.replace("fp", "FP")

    def _described(self) -> Artifact:
        return described(self.artifact(), self.folder, lambda path: "")

    def _call(self, graph: str, inputs: Arrays) -> Arrays:
        return self.open()[graph].run(inputs)

    def _reset(self) -> None:
        for session in self.sessions.values():
            session.reset()
