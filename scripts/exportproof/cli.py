"""The `exportproof` command. Each module of `commands/` is one of its subcommands."""

import argparse
import importlib.metadata
import pkgutil
import sys
from collections.abc import Sequence
from pathlib import Path

from exportproof import commands, parts
from exportproof.engine.disks import FullDiskError
from exportproof.errors import ExportproofError, describe, is_full_disk


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="exportproof",
        description="Show that a PyTorch checkpoint's ports give the same answers as their source.",
    )
    parser.add_argument("--version", action="version", version=_version())
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for found in pkgutil.iter_modules(commands.__path__):
        command = parts.module(f"commands.{found.name}")
        summary = (command.__doc__ or "").splitlines()[0]
        subparser = subparsers.add_parser(
            found.name, help=summary, description=summary, allow_abbrev=False
        )
        subparser.set_defaults(handler=command.run)
        command.add_arguments(subparser)
    arguments, others = parser.parse_known_args(argv)
    if hasattr(arguments, "passed_on"):
        arguments.passed_on = others
    elif others:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    try:
        return arguments.handler(arguments)
    except ExportproofError as error:
        print(error, file=sys.stderr)
        return 2
    except MemoryError as error:
        print(describe(error), file=sys.stderr)
        return 2
    except OSError as error:
        if not is_full_disk(error):
            raise
        print(FullDiskError(Path(error.filename or ".").absolute()), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _version() -> str:
    try:
        return f"exportproof {importlib.metadata.version('exportproof')}"
    except importlib.metadata.PackageNotFoundError:
        return "exportproof, not installed"


if __name__ == "__main__":
    sys.exit(main())
