"""Give a verdict on some ports with no config, or compare a lone file's backends."""

import argparse
import os
import sys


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
    from exportproof.report.pull_request import add_to_step_summary
    from exportproof.report.terminal import terminal_report

    keys = {key: getattr(arguments, key) for key in ("task", "split", "sample")}
    keys["columns"] = arguments.columns and dict(arguments.columns)
    summary = summary_of(arguments.source, arguments.ports, arguments.cases, keys, is_shown=True)
    print(terminal_report(summary, None, sys.stdout.isatty() and not os.environ.get("NO_COLOR")))
    add_to_step_summary(summary)
    return 0 if summary.passed else 1
