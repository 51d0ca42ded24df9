"""Which figures a report has, and their data. Drawing is slow, so it is cached by that data."""

import dataclasses
import importlib.metadata
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from exportproof.cache.digests import digest_of, hash_file
from exportproof.records import files
from exportproof.records.summary import Row
from exportproof.records.verdicts import Diagnosis, LayerError
from exportproof.report import wording
from exportproof.report.collecting import Report
from exportproof.report.recommending import common_input
from exportproof.report.tables import shapes

FOLDER = "figures"
SUFFIXES = (".pdf", ".png")
MOST_CACHED = 200  # files


@dataclass(frozen=True)
class Bar:
    label: str
    panel: str  # one for each input, as only rows on the same input can be compared
    p50: float
    ci95: tuple[float, float]
    p95: float
    fails: bool


@dataclass(frozen=True)
class LatencyFigure:
    title: str
    bars: tuple[Bar, ...]


@dataclass(frozen=True)
class TradeOffPoint:
    label: str
    artifact: str
    backend: str
    error: float
    size_bytes: int | None
    p50: float | None
    emulated: bool
    fails: bool


@dataclass(frozen=True)
class TradeOffFigure:
    title: str
    points: tuple[TradeOffPoint, ...]


@dataclass(frozen=True)
class LayersFigure:
    title: str
    layers: tuple[LayerError, ...]
    culprit: int | None  # its position


FigureData = LatencyFigure | TradeOffFigure | LayersFigure


def planned_figures(report: Report) -> Iterator[tuple[str, FigureData]]:
    """Each figure's path under results/, less the suffix, and its data, which is of one host."""
    for (model, host), group in itertools.groupby(report.rows(), lambda r: (r[0].model, r[0].host)):
        pairs = list(group)
        rows, folder = [row for row, _ in pairs], f"{FOLDER}/{model}/{host}"
        cpu = next((known.cpu for known in report.summary.hosts if known.id == host), host)
        if bars := latency_bars(rows):
            yield f"{folder}/latency", LatencyFigure(f"{model} on {cpu}", bars)
        points = _points(rows)
        sizes = {point.size_bytes for point in points} - {None}
        if len(sizes) > 1 or sum(point.p50 is not None for point in points) > 1:
            yield f"{folder}/error-size-speed", TradeOffFigure(f"{model} on {cpu}", points)
        for row, stored in pairs:
            if stored.diagnosis and len(stored.diagnosis.layers) > 1:
                title = f"{row.name}: {wording.verdict(row)}"
                data = LayersFigure(title, stored.diagnosis.layers, culprit_at(stored.diagnosis))
                yield f"{folder}/layers-{row.artifact}-on-{row.backend}", data


def draw_figures(report: Report, cache: Path) -> dict[str, bytes]:
    drawn: dict[str, bytes] = {}
    used: set[Path] = set()
    code = hash_file(Path(__file__).with_name("drawing.py"))
    library = importlib.metadata.version("matplotlib")
    for name, data in planned_figures(report):
        key = digest_of([dataclasses.asdict(data), code, library])
        paths = [cache / f"{key}{suffix}" for suffix in SUFFIXES]
        if not all(path.exists() for path in paths):
            from exportproof.report.drawing import draw

            cache.mkdir(parents=True, exist_ok=True)
            for path, content in zip(paths, draw(data), strict=True):
                files.replace(path, content)
        drawn |= {name + path.suffix: path.read_bytes() for path in paths}
        used.update(paths)
    for path in sorted(set(cache.glob("*")) - used, key=lambda p: -p.stat().st_mtime)[MOST_CACHED:]:
        path.unlink()
    return drawn


def drawable(error: float) -> float:
    """A logarithmic axis around FP64's extremes would overflow, so they are drawn at FP32's."""
    return error and min(max(error, 1e-45), 1e39)


def latency_bars(rows: Sequence[Row]) -> tuple[Bar, ...]:
    panels: dict[tuple[str, str], str] = {}
    bars = []
    for row in rows:
        for timing in row.timings:
            title = f"{timing.workload}, input {shapes(timing)}"
            if (timing.workload, timing.input_sha256) not in panels and title in panels.values():
                title += f" ({timing.input_sha256[:6]})"
            panel = panels.setdefault((timing.workload, timing.input_sha256), title)
            took = timing.latency_ms
            bars.append(Bar(_label(row), panel, took.p50, took.ci95, took.p95, _fails(row)))
    order = list(panels.values())
    return tuple(sorted(bars, key=lambda bar: (order.index(bar.panel), bar.p50)))


def culprit_at(diagnosis: Diagnosis) -> int | None:
    """The culprit's own entry in the series, or else the first that lies inside it."""
    names = [layer.name for layer in diagnosis.layers]
    for wanted in filter(None, (diagnosis.culprit, diagnosis.node)):
        found = [name for name in names if name == wanted]
        found += [name for name in names if name.startswith(f"{wanted}.")]
        if found:
            return names.index(found[0])
    return None


def _points(rows: Sequence[Row]) -> tuple[TradeOffPoint, ...]:
    common = common_input(rows)
    points = []
    for row in rows:
        comparable = bool(row.timings) and row.timings[0].input_sha256 == common
        p50 = row.timings[0].latency_ms.p50 if comparable else None
        if row.max_abs_error is not None and (row.size_bytes or p50):
            names, error = (_label(row), row.artifact, row.backend), drawable(row.max_abs_error)
            marks = (row.execution == "emulated", _fails(row))
            points.append(TradeOffPoint(*names, error, row.size_bytes, p50, *marks))
    return tuple(points)


def _label(row: Row) -> str:
    marks = [row.verdict] * (row.verdict != "pass") + wording.marks(row)
    return f"{row.artifact} / {row.backend}" + (f" ({', '.join(marks)})" if marks else "")


def _fails(row: Row) -> bool:
    return row.verdict in ("fail", "error")
