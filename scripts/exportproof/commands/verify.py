"""Check the digests of results or a bundle, and derive its verdicts and tables again."""

import argparse
from pathlib import Path

MOST_PROBLEMS = 40
MOST_EXTRAS = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "results",
        nargs="?",
        type=Path,
        default=Path("results"),
        metavar="RESULTS",
        help="a results folder or a bundle (default: results)",
    )


def run(arguments: argparse.Namespace) -> int:
    from exportproof.cache.digests import hash_file
    from exportproof.evidence.archive import opened
    from exportproof.evidence.extras import extras
    from exportproof.evidence.verifying import verify
    from exportproof.records import manifest
    from exportproof.report.wording import counted, plain, tally

    with opened(arguments.results) as results:
        outcome = verify(results)
        digest = hash_file(results / manifest.FILE)
        others = extras(outcome.evidence)
    if others[MOST_EXTRAS:]:
        others[MOST_EXTRAS:] = [f"And {counted(len(others) - MOST_EXTRAS, 'more such file')}."]
    if outcome.problems or outcome.report is None:
        print(*map(plain, (*outcome.problems[:MOST_PROBLEMS], *others)), sep="\n")
        print(f"NOT VERIFIED: {counted(len(outcome.problems), 'difference')}.")
        return 1
    summary = outcome.report.summary
    print(
        f"VERIFIED: {counted(len(outcome.evidence.checked), 'file')} match their digests, and the "
        f"stored outputs give the verdicts of all {counted(len(summary.rows), 'row')}."
    )
    print(f"The run {'passed' if summary.passed else 'FAILED'}: {tally(summary)}.")
    for sentence in (*outcome.limits, *summary.notes, *others):
        print(plain(sentence))
    print(f"SHA-256 of {manifest.FILE}: {digest}")
    return 0
