"""Free the store's entries that no current result uses."""

import argparse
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
        freed = _bytes_freed([*unused, *retired])
        if not arguments.dry_run:
            for folder in (*unused, *retired):
                shutil.rmtree(folder)
    verb = "Would free" if arguments.dry_run else "Freed"
    also = f" and {len(retired)} folders that the config no longer lists" if retired else ""
    print(f"{verb} {freed / 1e6:,.1f} MB in {len(unused)} unused store entries{also}.")
    return 0


def _bytes_freed(folders: list[Path]) -> int:
    """A file takes up room until its last hard link is gone."""
    files = [path.stat() for folder in folders for path in folder.rglob("*") if path.is_file()]
    links = Counter(file.st_ino for file in files)
    return sum({f.st_ino: f.st_size for f in files if links[f.st_ino] == f.st_nlink}.values())
