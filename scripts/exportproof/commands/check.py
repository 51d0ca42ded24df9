"""Give a verdict on some ports with no config, or compare a lone file's backends."""

import argparse
import sys
from contextlib import ExitStack


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        metavar="SOURCE",
        help="a Hub id, a checkpoint folder or file.py:function; or a port that has no source",
    )
    parser.add_argument(
        "ports",
        nargs="*",
        metavar="PORT",
        help="a file, a folder of them, owner/repo/file.onnx on the Hub, or file.py:function",
    )
    parser.add_argument("--cases", metavar="F", help="a file or folder (default: the task's own)")
    parser.add_argument("--task", metavar="T", help="default: the best one for the source")
    parser.add_argument("--split", help="of a data set, or a sheet of a workbook")
    parser.add_argument("--sample", type=int, metavar="N", help="take a seeded sample of N cases")
    parser.add_argument(
        "--columns",
        nargs="+",
        metavar="PART=COLUMN",
        type=lambda pair: pair.partition("=")[::2],
        help="which column is which, as in text=body label=stars",
    )


def run(arguments: argparse.Namespace) -> int:
    from exportproof.checking.calling import summary_of
    from exportproof.engine.progress import can_draw
    from exportproof.report.pull_request import add_to_step_summary
    from exportproof.report.terminal import print_report

    keys = {key: getattr(arguments, key) for key in ("task", "split", "sample")}
    keys["columns"] = arguments.columns and dict(arguments.columns)
    with ExitStack() as shown:
        if can_draw():
            from exportproof.engine.board import Board

            shown.enter_context(Board())
        try:
            summary = summary_of(
                arguments.source, arguments.ports, arguments.cases, keys, is_shown=True
            )
        except KeyboardInterrupt:
            print("Stopped, with no verdict.", file=sys.stderr)
            raise
    print_report(summary, None)
    add_to_step_summary(summary)
    return 0 if summary.passed else 1
