"""The store: one folder per key, committed by rename, and shown to the user as hard links."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from exportproof.cache.digests import Digests, files_under
from exportproof.cache.locks import locked
from exportproof.errors import ExportproofError
from exportproof.records import files
from exportproof.records.provenance import FILE, Provenance


@dataclass(frozen=True)
class Receipt:
    """Says that a step is done, and where its results are. It is the output that Snakemake sees."""

    folder: str  # relative to results/
    provenance: Provenance


class Store:
    def __init__(self, results: Path):
        self.results = results
        self.root = results / ".store"
        self.digests = Digests(self.root / "digests.tsv")

    def entry(self, key: str) -> Path:
        return self.root / "entries" / key

    def receipt_file(self, step_id: str) -> Path:
        return self.results / ".receipts" / f"{step_id}.json"

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        with locked(self.root / "locks" / name):
            yield

    def scratch(self, name: str) -> Path:
        """An empty folder on the store's own file system. The caller holds the lock on `name`."""
        folder = self.root / "scratch" / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        return folder

    def find(self, key: str) -> Provenance | None:
        """The entry of a key, if every byte of it is as it was committed."""
        try:
            provenance = files.read(self.entry(key) / FILE, Provenance)
        except ExportproofError:
            return None
        return provenance if self.intact(self.entry(key), provenance) else None

    def intact(self, folder: Path, provenance: Provenance) -> bool:
        return self.digests.files(folder, provenance.files) == provenance.files

    def commit(self, folder: Path, provenance: Provenance) -> None:
        files.write(folder / FILE, provenance)
        entry = self.entry(provenance.key)
        shutil.rmtree(entry, ignore_errors=True)
        entry.parent.mkdir(exist_ok=True)
        folder.rename(entry)

    def unused(self) -> list[Path]:
        """The entries that no visible folder shows, on any host, and what killed steps left."""
        shown = set()
        for file in (self.results / FILE, *self.results.glob(f"[!.]*/**/{FILE}")):
            with suppress(ExportproofError):
                shown.add(files.read(file, Provenance).key)
        entries = [entry for entry in self.root.glob("entries/*/") if entry.name not in shown]
        return sorted([*entries, *self.root.glob("scratch/*/")])

    def receipt(self, step_id: str) -> Receipt | None:
        try:
            return files.read(self.receipt_file(step_id), Receipt)
        except ExportproofError:
            return None

    def shown(self, receipt: Receipt) -> bool:
        """Whether the visible folder holds what the receipt says, and no more."""
        folder, provenance = self.results / receipt.folder, receipt.provenance
        try:
            described = files.read(folder / FILE, Provenance) == provenance
        except ExportproofError:
            return False
        # The summary shares results/ itself with everything else.
        exact = folder == self.results or set(files_under(folder)) == {FILE, *provenance.files}
        return described and exact and self.intact(folder, provenance)

    def show(self, step_id: str, receipt: Receipt) -> None:
        """Link an entry's files into their visible folder, and then write the receipt."""
        if not self.shown(receipt):
            folder, entry = self.results / receipt.folder, self.entry(receipt.provenance.key)
            self.withdraw(folder)
            folder.mkdir(parents=True, exist_ok=True)
            # The description comes first, so that a kill leaves nothing that `withdraw` would miss.
            files.write(folder / FILE, receipt.provenance)
            for name, digest in receipt.provenance.files.items():
                link(entry / name, folder / name)
                self.digests.vouch(entry / name, digest)
                self.digests.vouch(folder / name, digest)
        self.receipt_file(step_id).parent.mkdir(parents=True, exist_ok=True)
        files.write(self.receipt_file(step_id), receipt)
        self.digests.save()

    def withdraw(self, folder: Path) -> None:
        """Take a visible folder away. In results/ itself, only the summary's files go."""
        if folder != self.results:
            shutil.rmtree(folder, ignore_errors=True)
            return
        names = ["summary.json"]
        with suppress(ExportproofError):
            names += files.read(folder / FILE, Provenance).files
        for path in (folder / name for name in (*names, FILE)):
            if path.resolve().is_relative_to(folder.resolve()):
                path.unlink(missing_ok=True)


def link(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
