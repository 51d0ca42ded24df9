"""Free what no current result uses, and link files that have the same bytes."""

import argparse
import os
import shutil
from collections import Counter
from pathlib import Path

from exportproof.errors import ExportproofError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", nargs="?", type=Path, default=Path("results"), metavar="RESULTS")
    parser.add_argument("-n", "--dry-run", action="store_true", help="only say what would be freed")


def run(arguments: argparse.Namespace) -> int:
    from exportproof.cache.locks import lock_results
    from exportproof.cache.store import Store
    from exportproof.housekeeping.linking import duplicates, link
    from exportproof.housekeeping.retiring import retired_folders

    results = arguments.results
    if (results / "results" / ".store").is_dir():
        results /= "results"
    store = Store(results)
    if not store.root.is_dir():
        raise ExportproofError(f"{results} is no results folder: it has no store to clean.")
    with lock_results(results):
        retired, of_other_hosts = retired_folders(results)
        unused = store.unused(of_other_hosts)
        folders = [*unused, *retired]
        removed = [path.lstat() for f in folders for path in f.rglob("*") if path.is_file()]
        pairs = duplicates(store, set(folders))
        if not arguments.dry_run:
            for folder in folders:
                shutil.rmtree(folder)
            pairs = [pair for pair in pairs if link(store, *pair)]
    freed = _bytes_freed(removed)
    linked = _bytes_freed([*removed, *(copy.status for _, copy in pairs)]) - freed
    verb = "Would free" if arguments.dry_run else "Freed"
    also = f" and {len(retired)} folders that the config no longer lists" if retired else ""
    if pairs:
        also += f", and {linked / 1e6:,.1f} MB by linking {len(pairs):,} copies"
    print(f"{verb} {freed / 1e6:,.1f} MB in {len(unused)} unused store entries{also}.")
    return 0


def _bytes_freed(files: list[os.stat_result]) -> int:
    """A file takes up room until its last hard link is gone."""
    links = Counter(file.st_ino for file in files)
    return sum({f.st_ino: f.st_size for f in files if links[f.st_ino] == f.st_nlink}.values())
