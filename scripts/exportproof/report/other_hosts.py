"""Other machines' rows in results/, as far as they decide a summary."""

from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from exportproof.cache import searches
from exportproof.cache.digests import Digests
from exportproof.errors import ExportproofError
from exportproof.records import files
from exportproof.records.provenance import FILE, Provenance


class OtherHosts(Struct, frozen=True):
    """The rows that other machines have left in results/."""

    results: Path
    anchors: tuple[tuple[str, str, Path], ...] = ()  # row, name, folder of the user's code

    def fingerprint(self, digests: Digests) -> object:
        # This host's own rows are taken in too, as a cluster's jobs disagree on which they are.
        if len({host.name for host in self.results.glob("[!.]*/runs/[!.]*")}) < 2:
            return None
        found: list[object] = []
        for kind in ("runs", "rows", "diagnoses", "timings"):
            folders = sorted(self.results.glob(f"[!.]*/{kind}"))
            found += [[folder.parent.name, digests.path(folder)] for folder in folders]
        for path in sorted(self.results.glob(f"[!.]*/runs/*/*/*/{FILE}")):
            model, _, _, artifact, backend, _ = path.relative_to(self.results).parts
            with suppress(ExportproofError):
                run = files.read(path, Provenance)
                found.append(self.edited(f"{model}/{artifact}/{backend}", run, digests))
        return found

    def edited(self, row: str, run: Provenance, digests: Digests) -> list[str]:
        """The user's files that a run read, and that have changed since."""
        folders = {name: folder for of, name, folder in self.anchors if of == row}
        edited = []
        for search in run.dependencies():
            anchor, _, file = search.place.partition("/")
            if anchor in folders and file:
                now = searches.again(search, folders[anchor] / file, digests)
                edited += [file] if now != search.found else []
        return list(dict.fromkeys(edited))
