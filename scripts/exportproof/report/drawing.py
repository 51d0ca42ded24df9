"""Draw a figure's data as PDF and PNG, whose bytes depend on nothing else."""

import io
import itertools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from exportproof.report.figures import (
    FigureData,
    LatencyFigure,
    LayersFigure,
    TradeOffFigure,
    TradeOffPoint,
    drawable,
)

WIDTH = 6.8  # inches: the text width of a two-column paper
INK, GREY, BLUE, RED = "#1b2430", "#8a94a3", "#0072b2", "#d55e00"
# Okabe and Ito's colours, which stay apart with any colour vision.
COLOURS = (BLUE, "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#000000", "#b8ad00", GREY)
MARKERS = "osD^vP<>"
STYLE: dict[Any, Any] = {
    "font.size": 8,
    "text.parse_math": False,  # names are plain text, whatever dollars they hold
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "axes.titlelocation": "left",
    "axes.titlesize": 8,
    "grid.color": "#e6e9ee",
    "legend.frameon": False,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
}


def draw(data: FigureData) -> tuple[bytes, bytes]:
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()  # a user's own matplotlibrc must not change the bytes
        matplotlib.rcParams.update(STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(layout="constrained")
        figure.suptitle(data.title, x=0.01, ha="left", fontsize=10)
        if isinstance(data, LatencyFigure):
            _latency(figure, data)
        elif isinstance(data, TradeOffFigure):
            _trade_off(figure, data)
        else:
            _layers(figure, data)
        pdf, png = io.BytesIO(), io.BytesIO()
        figure.savefig(png, format="png", dpi=160, metadata={"Software": None})
        figure.set_layout_engine("none")  # it is laid out now
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return pdf.getvalue(), png.getvalue()


def _latency(figure: Figure, data: LatencyFigure) -> None:
    panels = [list(bars) for _, bars in itertools.groupby(data.bars, lambda bar: bar.panel)]
    figure.set_size_inches(WIDTH, 0.65 + 0.24 * len(data.bars) + 0.5 * len(panels))
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=list(map(len, panels)))
    for axes, bars in zip(grid[:, 0], panels, strict=True):
        at, p50 = range(len(bars)), [bar.p50 for bar in bars]
        axes.barh(at, p50, 0.62, color=[RED if bar.fails else BLUE for bar in bars], alpha=0.55)
        axes.hlines(at, [bar.ci95[0] for bar in bars], [bar.ci95[1] for bar in bars], color=INK)
        axes.plot([bar.p95 for bar in bars], at, "|", color=GREY, markersize=7)
        ends = [max(bar.p95, bar.ci95[1]) for bar in bars]
        for y, value in enumerate(p50):
            text = f"{value:,.0f} ms" if value >= 100 else f"{value:.3g} ms"
            axes.text(1.02, y, text, transform=axes.get_yaxis_transform(), va="center")
        axes.set_yticks(at, [bar.label for bar in bars])
        axes.set(xlim=(0, 1.03 * max(ends)), ylim=(len(bars) - 0.5, -0.5), title=bars[0].panel)
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="x")
    axes.set_xlabel("ms a call: p50 (bar and figure), its 95% interval (line) and p95 (tick)")


def _trade_off(figure: Figure, data: TradeOffFigure) -> None:
    measures: dict[str, Callable[[TradeOffPoint], float | None]] = {
        "Size (MB)": lambda point: point.size_bytes and point.size_bytes / 1e6,
        "p50 (ms), of rows timed on the same input": lambda point: point.p50,
    }
    measures = {name: of for name, of in measures.items() if any(map(of, data.points))}
    figure.set_size_inches(WIDTH, 2.9 + 0.17 * math.ceil(len(data.points) / 2))
    grid = figure.subplots(1, len(measures), sharey=True, squeeze=False)[0]
    artifacts = list(dict.fromkeys(point.artifact for point in data.points))
    backends = list(dict.fromkeys(point.backend for point in data.points))
    floor = _log_scale(grid[0], [point.error for point in data.points])
    handles = []
    for point in data.points:
        colour = COLOURS[artifacts.index(point.artifact) % len(COLOURS)]
        look: dict[str, Any] = {
            "marker": MARKERS[backends.index(point.backend) % len(MARKERS)],
            "color": colour,
            "markerfacecolor": "none" if point.emulated else colour,
            "markeredgewidth": 1.2,
            "linestyle": "none",
            "alpha": 0.85,
        }
        handles.append(Line2D([], [], label=point.label, **look))
        for axes, of in zip(grid, measures.values(), strict=True):
            if x := of(point):
                axes.plot(x, point.error or floor, **look)
                if point.fails:
                    at = (x, point.error or floor)
                    axes.annotate("fail", at, (6, -2), textcoords="offset points", color=RED)
    for axes, (name, of) in zip(grid, measures.items(), strict=True):
        axes.set(xlabel=name, xlim=(0, 1.15 * max(filter(None, map(of, data.points)))))
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axes.grid()
    grid[0].set_ylabel("Max absolute error")
    figure.legend(handles=handles, loc="outside lower center", ncols=2, labelspacing=0.35)


def _layers(figure: Figure, data: LayersFigure) -> None:
    figure.set_size_inches(WIDTH, 2.9)
    axes = figure.subplots()
    errors = [layer.error and drawable(layer.error) for layer in data.layers]
    own = [layer.own_error and drawable(layer.own_error) for layer in data.layers]
    floor = _log_scale(axes, [value for value in (*errors, *own) if value is not None])

    def placed(values: Sequence[float | None]) -> list[float]:
        return [math.nan if value is None else value or floor for value in values]

    axes.plot(placed(errors), ".-", color=BLUE, linewidth=1, markersize=3, label="error there")
    if any(value is not None for value in own):
        axes.plot(placed(own), ".", color=GREY, markersize=4, label="the layer's own part")
    if broken := [i for i, value in enumerate(errors) if value is None]:
        top = [axes.get_ylim()[1]] * len(broken)
        axes.plot(broken, top, "x", color=RED, markersize=4, clip_on=False, label="not finite")
    if data.culprit is not None:
        name = f"culprit: {data.layers[data.culprit].name}"
        axes.axvline(data.culprit, color=RED, linewidth=1, linestyle="--", label=name)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="Layer, in the order of execution", ylabel="Error relative to the signal")
    axes.grid(axis="y")
    figure.legend(loc="outside lower center", ncols=2)


def _log_scale(axes: Axes, values: Sequence[float]) -> float:
    """A logarithmic y axis that has a place for zero. That place is returned."""
    positive = [value for value in values if value > 0] or [1.0]
    low, high = math.floor(math.log10(min(positive))), math.ceil(math.log10(max(positive)))
    step = max(1, math.ceil((high - low) / 7))
    floor = 10.0 ** (low - step)
    ticks = [10.0**power for power in range(low, high + step, step)]
    if 0 in values:
        ticks.insert(0, floor)
    axes.set_yscale("log")
    axis: Axis = axes.yaxis
    axis.set_ticks(ticks)
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda y, _: "exact" if y == floor else f"{y:g}"))
    axes.set_ylim(ticks[0] / 2, ticks[-1] * 2)
    return floor
