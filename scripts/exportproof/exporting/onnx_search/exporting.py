"""Export plainly, and then with more or fewer layers in FP32, until a saved file passes."""

import dataclasses
import functools
import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from exportproof.arrays import Arrays
from exportproof.backends.protocol import Session
from exportproof.exporting.onnx_search.choices import Choice, Choices, weights_in
from exportproof.exporting.onnx_search.effects import SWITCHES, effect, open_file, switchable
from exportproof.exporting.onnx_search.search import fewest
from exportproof.exporting.repair.checks import CheckResult, Checks
from exportproof.exporting.repair.saved import ADVICE, UNSTEADY, SavedFiles
from exportproof.exporting.specs import Conversion
from exportproof.formats.onnx.export import captured, write
from exportproof.formats.onnx.layers import Layer
from exportproof.formats.protocol import Exportable
from exportproof.records.artifacts import Artifact, ExportOptions, Selector
from exportproof.tasks.source import Source

MEASURED = 2  # cases on which each choice's effect is measured


class _Files(SavedFiles):
    format = "onnx"

    def __init__(self, models: Mapping[str, Exportable], precision: str, folder: Path):
        self.graphs = {name: captured(model) for name, model in models.items()}
        super().__init__(models, precision, folder)

    def _write(self, graph: str, options: ExportOptions) -> Path:
        return write(self.graphs[graph].clone(), self.models[graph], options, self.folder)

    def _open(self, path: Path) -> Session:
        return open_file(path, self.precision)


class _Trials:
    """Judges the saved files. What failed last is tried first, as one failure settles a trial."""

    def __init__(self, files: _Files, checks: Checks):
        self.files, self.checks = files, checks
        self.order = list(checks.deciding)
        self.count, self.problem = 0, ""

    def passes(self) -> bool:
        self.count += 1
        outcomes: list[CheckResult] = []
        last_case = [check for check in self.order if check.sample.kind == "case"][-1]
        for check in self.order:
            outcomes += self.checks.outcomes(self.files.episode, [check])
            if outcomes[-1].result.problems:
                self.order.sort(key=lambda other: other is not check)
            elif check is not last_case:  # with which the gates over all cases can be asked
                continue
            if problem := self.checks.problem(outcomes):
                self.problem = problem
                return False
        return True


def export_repaired(
    models: Mapping[str, Exportable], source: Source, conversion: Conversion, folder: Path
) -> Artifact:
    files = _Files(models, conversion.options.precision, folder)
    choices = Choices(files.graphs)
    with files.checked(source, conversion) as checks:
        trials = _Trials(files, checks)
        recipe, failure = _search(trials, choices)
        files.write(recipe)
        repair = files.repair(trials.count, failure)
    share = 1 - weights_in(choices.kept_by(recipe)) / weights_in(choices.layers)
    return files.artifact(dataclasses.replace(repair, quantised_share=share))


def _search(trials: _Trials, choices: Choices) -> tuple[tuple[Selector, ...], str | None]:
    """The recipe, and why none passed if none did."""
    files = trials.files
    if not trials.checks.is_steady:
        return (), UNSTEADY
    if trials.passes():
        return (), None
    plain_problem = trials.problem

    def passes(chosen: Sequence[Choice]) -> bool:
        files.write(choices.recipe(chosen))
        return trials.passes()

    if chosen := fewest(_effects(trials, choices), passes):
        return choices.recipe(chosen), None
    files.write((), "fp32")
    if not trials.passes():
        return (), f"No recipe can pass, as the graph fails in FP32 too: {trials.problem}"
    return (), (
        f"No recipe passed in {trials.count} trials, so this is plain {files.name}. "
        f"{ADVICE}: {plain_problem}"
    )


def _effects(trials: _Trials, choices: Choices) -> dict[Choice, float]:
    files, checks = trials.files, trials.checks
    files.sessions, totals = {}, dict.fromkeys(choices.all, 0.0)
    with tempfile.TemporaryDirectory(prefix="exportproof-") as scratch:

        @functools.cache
        def session(graph: str) -> Session:
            model = files.models[graph]
            return switchable(files.graphs[graph], model, files.precision, Path(scratch))

        def call(quantised: Collection[Layer], graph: str, inputs: Arrays) -> Arrays:
            switches = np.array([layer in quantised for layer in choices.by_graph[graph]], bool)
            return session(graph).run({**inputs, SWITCHES: switches})

        for case in [check for check in trials.order if check.sample.kind == "case"][:MEASURED]:
            inputs, reference = case.load()
            exact = checks.at_once(functools.partial(call, ()), inputs)
            for choice in choices.all:
                found = checks.at_once(functools.partial(call, choice.layers), inputs)
                totals[choice] += effect(exact, found, reference.keys() - checks.judge.ignored)
    return totals
