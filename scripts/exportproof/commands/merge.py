"""Join the results of several hosts into one report."""

import argparse
from contextlib import ExitStack
from pathlib import Path

from exportproof.commands import add_output

KINDS = "a results folder or a bundle"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", type=Path, metavar="FIRST", help=f"{KINDS}; its gates apply")
    parser.add_argument("others", nargs="+", type=Path, metavar="OTHER", help=KINDS)
    add_output(parser, "merged", "FOLDER", "a new folder")


def run(arguments: argparse.Namespace) -> int:
    from exportproof.evidence.archive import opened
    from exportproof.evidence.merging import Part, merge
    from exportproof.evidence.verifying import verified
    from exportproof.report.terminal import terminal_report

    with ExitStack() as stack:
        parts = [
            Part(name, *verified(stack.enter_context(opened(name)), name))
            for name in (arguments.first, *arguments.others)
        ]
        summary = merge(parts, arguments.output)
    print(terminal_report(summary, arguments.output))
    return 0 if summary.passed else 1
