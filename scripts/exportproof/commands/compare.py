"""Show what changed between two runs, and fail on a regression."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from exportproof.evidence.comparing import Side

KINDS = "a results folder, a bundle, a summary.json or a file from results/history/"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", type=Path, metavar="OLD", help=KINDS)
    parser.add_argument("new", type=Path, metavar="NEW", help="likewise")
    parser.add_argument(
        "--error-growth",
        type=_factor,
        default=2.0,
        metavar="FACTOR",
        help="how much a row's max error may grow (default: %(default)g)",
    )
    parser.add_argument(
        "--slowdown",
        type=_factor,
        metavar="FACTOR",
        help="how much a latency may grow, as a machine drifts; inf for any (default: 1.3)",
    )


def run(arguments: argparse.Namespace) -> int:
    from exportproof.evidence.comparing import Limits, compare
    from exportproof.report.wording import counted, plain

    sides = _side(arguments.old), _side(arguments.new)
    changes = compare(*sides, Limits(arguments.error_growth, arguments.slowdown or Limits.slowdown))
    old, new = (side.summary for side in sides)
    for change in sorted(changes, key=lambda change: not change.regression):
        kind = "REGRESSION" if change.regression else "changed"
        print(f"{kind:<11}{plain(f'{change.subject}: {change.text}')}")
    if not {row.host for row in old.rows} & {row.host for row in new.rows}:
        print("The two have no host in common, so no speed was compared.")
    count = sum(change.regression for change in changes)
    found = counted(count, "regression") if count else "No regression"
    print(f"{found} in {counted(len(new.rows), 'row')}.")
    return 1 if count else 0


def _side(path: Path) -> "Side":
    from exportproof.evidence.archive import opened
    from exportproof.evidence.case_errors import read_measured
    from exportproof.evidence.comparing import Side
    from exportproof.evidence.integrity import check_format
    from exportproof.records import files
    from exportproof.records.summary import Summary

    if path.suffix != ".json" or path.is_dir():
        with opened(path) as results:
            return Side(_side(results / "summary.json").summary, read_measured(results))
    check_format(path)
    return Side(files.read(path, Summary))


def _factor(text: str) -> float:
    try:
        if float(text) >= 1:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text} is no factor of 1 or more")
