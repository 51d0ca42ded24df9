"""Write a reproducible archive of the evidence, which `verify` takes."""

import argparse
from pathlib import Path

from exportproof.commands import add_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", nargs="?", type=Path, default=Path("results"), metavar="RESULTS")
    add_output(parser, "evidence.tar.gz", "FILE", "a new file, or an earlier bundle to replace")
    parser.add_argument(
        "--weights", action="store_true", help="include the checkpoints and the artifacts' files"
    )
    parser.add_argument(
        "--allow-private",
        action="store_true",
        help="write it even if a file holds your home folder's path or a token",
    )


def run(arguments: argparse.Namespace) -> int:
    from exportproof.cache.digests import hash_file
    from exportproof.evidence.archive import check_target, opened
    from exportproof.evidence.bundling import bundle
    from exportproof.evidence.verifying import verified
    from exportproof.report.wording import size

    target = arguments.output
    check_target(target)
    with opened(arguments.results) as results:
        evidence, _ = verified(results, arguments.results)
        count = bundle(evidence, target, arguments.weights, not arguments.allow_private)
    weights = "with" if arguments.weights else "without"
    print(f"Wrote {target}: {count} files, {size(target.stat().st_size)}, {weights} the weights.")
    print(f"SHA-256: {hash_file(target)}")
    return 0
