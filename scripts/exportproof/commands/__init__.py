"""The subcommands: each has a one-line docstring, `add_arguments(parser)` and `run(arguments)`."""

import argparse
from pathlib import Path


def add_output(parser: argparse.ArgumentParser, default: str, metavar: str, what: str) -> None:
    text = f"{what} (default: {default})"
    parser.add_argument("-o", "--output", type=Path, default=default, metavar=metavar, help=text)
