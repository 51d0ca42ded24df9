"""Export plainly, and then with more or fewer layers in FP32, until a saved file passes."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from exportproof.arrays import Array, Arrays
from exportproof.backends.protocol import Session
from exportproof.exporting.onnx_search.choices import Choice, Choices, weights_in
from exportproof.exporting.onnx_search.effects import effects, open_file, switchable
from exportproof.exporting.onnx_search.search import fewest
from exportproof.exporting.repair.checks import Check, CheckResult, Checks, first_problem
from exportproof.exporting.specs import Conversion
from exportproof.formats.onnx.export import captured, write
from exportproof.formats.onnx.inspection import inspect
from exportproof.formats.protocol import Exportable
from exportproof.formats.selectors import across_graphs, pin_of
from exportproof.parts import MAIN
from exportproof.records.artifacts import ExportOptions, Repair, Selector
from exportproof.tasks.source import Source

HELD_OUT = 6  # variations of the cases, besides the stress inputs
MEASURED = 2  # cases on which each choice's effect is measured
SEED = 0


class _Files:
    """The saved graphs, which each trial replaces."""

    def __init__(self, models: Mapping[str, Exportable], precision: str, folder: Path):
        self.models, self.precision, self.folder = models, precision, folder
        self.graphs = {name: captured(model) for name, model in models.items()}
        self.paths: dict[str, Path] = {}
        self.sessions: dict[str, Session] = {}
        self.recipe: tuple[Selector, ...] | None = None

    def write(self, recipe: tuple[Selector, ...], precision: str = "") -> None:
        self.recipe, self.sessions = None if precision else recipe, {}
        options = ExportOptions(precision or self.precision, recipe)
        with across_graphs(recipe):
            for name, graph in self.graphs.items():
                self.paths[name] = write(graph.clone(), self.models[name], options, self.folder)
        self.sessions = {n: open_file(path, options.precision) for n, path in self.paths.items()}

    def run(self, inputs: Arrays) -> dict[str, Array]:
        return self.sessions[MAIN].run(inputs)

    @property
    def size(self) -> int:
        files = (it for path in self.paths.values() for it in path.parent.glob(f"{path.name}*"))
        return sum(file.stat().st_size for file in files)


class _Trials:
    """Judges the saved files. What failed last is tried first, as one failure settles a trial."""

    def __init__(self, files: _Files, checks: Checks):
        self.files, self.checks = files, checks
        self.order: list[Check] = list(checks.deciding)
        self.count, self.problem = 0, ""

    def passes(self) -> bool:
        self.count += 1
        outcomes: list[CheckResult] = []
        for check in self.order:
            outcomes += self.checks.outcomes(self.files.run, [check])
            if outcomes[-1].result.problems:
                self.order.sort(key=lambda other: other is not check)
                break
        else:
            if self.checks.passed(outcomes):
                return True
        self.problem = first_problem(outcomes)
        return False


def export_repaired(
    model: Exportable, source: Source, conversion: Conversion, folder: Path
) -> tuple[Path, Repair]:
    files = _Files({MAIN: model}, conversion.options.precision, folder)
    files.write(())
    plain_size, choices = files.size, Choices(files.graphs)
    with tempfile.TemporaryDirectory(prefix="exportproof-") as scratch:
        checks = Checks(source, conversion, inspect(files.paths[MAIN]).inputs, Path(scratch))
        trials = _Trials(files, checks)
        recipe, failure = _search(trials, choices)
        if files.recipe != recipe:
            files.write(recipe)
        held_out = checks.outcomes(files.run, [*checks.variations(HELD_OUT, SEED), *checks.stress])
    failed = [outcome for outcome in held_out if outcome.result.problems]
    remark = failure or ("" if recipe else f"Plain {files.precision} passes as it is.")
    return files.paths[MAIN], Repair(
        found=not failure,
        recipe=recipe,
        pin=pin_of(recipe),
        fp16_share=0.0,
        size_ratio=files.size / plain_size,
        trials=trials.count,
        held_out_passed=len(held_out) - len(failed),
        held_out_total=len(held_out),
        notes=(
            *filter(None, [remark]),
            *(f"Not used by the search, and failed: {first_problem([o])}" for o in failed),
        ),
        quantised_share=1 - weights_in(choices.kept_by(recipe)) / weights_in(choices.layers),
    )


def _search(trials: _Trials, choices: Choices) -> tuple[tuple[Selector, ...], str]:
    """The recipe, and why none passed if none did."""
    files = trials.files
    if not trials.checks.is_steady:
        return (), "No search was made, as the source does not repeat its own answer."
    if trials.passes():
        return (), ""
    plain_problem = trials.problem

    def passes(chosen: Sequence[Choice]) -> bool:
        files.write(choices.recipe(chosen))
        return trials.passes()

    if chosen := fewest(_effects(trials, choices), passes):
        return choices.recipe(chosen), ""
    files.write((), "fp32")
    if not trials.passes():
        return (), f"No recipe can pass, as the graph fails in FP32 too: {trials.problem}"
    return (), (
        f"No recipe passed in {trials.count} trials, so this is plain {files.precision}. Use more "
        f"bits, or write looser gates if this will do: {plain_problem}"
    )


def _effects(trials: _Trials, choices: Choices) -> dict[Choice, float]:
    files, checks = trials.files, trials.checks
    cases = [check for check in trials.order if check.sample.kind == "case"][:MEASURED]
    calls = {MAIN: [checks.feed(check.load()[0]) for check in cases]}
    judged = cases[0].load()[1].keys() - checks.judge.ignored
    files.sessions, totals = {}, np.zeros(len(choices.all))
    for name, layers in choices.by_graph.items():
        settings = np.array([[it in choice.layers for it in layers] for choice in choices.all])
        with tempfile.TemporaryDirectory(prefix="exportproof-") as scratch:
            graph, model = files.graphs[name], files.models[name]
            session = switchable(graph, model, files.precision, Path(scratch))
            totals += effects(session, calls[name], settings, judged)
    return dict(zip(choices.all, totals.tolist(), strict=True))
