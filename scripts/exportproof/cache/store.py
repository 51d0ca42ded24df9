"""The store: one folder per key, committed by rename, and shown in a visible folder."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from exportproof.cache.claims import record_in
from exportproof.cache.digests import Digests
from exportproof.cache.locks import locked
from exportproof.cache.visible import Visible
from exportproof.errors import ExportproofError
from exportproof.records import files
from exportproof.records.provenance import FILE, Provenance


@dataclass(frozen=True)
class Receipt:
    """Where a step's results are, with a copy of their step.json, which Snakemake may delete."""

    folder: str  # relative to results/
    provenance: Provenance


class Store:
    def __init__(self, results: Path):
        self.results = results
        self.root = results / ".store"
        self.receipts = results / ".receipts"
        self.digests = Digests(self.root / "digests.tsv")
        self.visible = Visible(results, self.digests)

    def entry(self, key: str) -> Path:
        return self.root / "entries" / key

    def receipt_file(self, step_id: str) -> Path:
        return self.receipts / f"{step_id}.json"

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

    def unused(self, spared: Iterable[Path] = ()) -> list[Path]:
        """The entries that no visible or `spared` folder shows, and what killed steps left."""
        visible = (file.parent for file in self.results.glob(f"[!.]*/**/{FILE}"))
        shown = {step.key for f in (self.results, *visible, *spared) if (step := record_in(f))}
        entries = [entry for entry in self.root.glob("entries/*/") if entry.name not in shown]
        return sorted([*entries, *self.root.glob("scratch/*/")])

    def receipt(self, step_id: str) -> Receipt | None:
        try:
            return files.read(self.receipt_file(step_id), Receipt)
        except ExportproofError:
            return None

    def shown(self, receipt: Receipt) -> bool:
        """Whether the visible folder holds what the receipt says."""
        return self.visible.holds(self.results / receipt.folder, receipt.provenance)

    def show(self, step_id: str, receipt: Receipt) -> None:
        """Write the receipt, and put its entry's files into their visible folder."""
        self.mend(step_id)
        self.receipt_file(step_id).parent.mkdir(parents=True, exist_ok=True)
        files.write(self.receipt_file(step_id), receipt)
        if not self.shown(receipt):
            step = receipt.provenance
            self.visible.fill(self.results / receipt.folder, step, self.entry(step.key))
        self.digests.save()

    def mend(self, step_id: str) -> None:
        """Before a step's receipt goes: it is the only other record of what its folder holds."""
        if receipt := self.receipt(step_id):
            self.visible.mend(self.results / receipt.folder, receipt.provenance)
