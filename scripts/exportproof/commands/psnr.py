"""Compare two folders of images, name by name, in PSNR."""

import argparse
import json
import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from exportproof.cases.folders import read_folder, stem
from exportproof.errors import ExportproofError


@dataclass(frozen=True)
class FolderPsnr:
    psnr_db: dict[str, float]  # infinite for equal pictures
    left_out: dict[str, str]  # by name: why it has no figure

    def below(self, floor: float | None) -> list[str]:
        return [name for name, db in self.psnr_db.items() if floor is not None and db < floor]

    def passes(self, floor: float | None) -> bool:
        """A picture that is missing, or of another size, has not reached the floor."""
        return bool(self.psnr_db) and (floor is None or not (self.left_out or self.below(floor)))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("reference", type=Path, help="the folder of the source's images")
    parser.add_argument("port", type=Path, help="the folder of the port's images")
    parser.add_argument(
        "--min-db",
        type=float,
        metavar="DB",
        help="exit with 1 if an image is below this, unmatched, or of another size",
    )
    parser.add_argument("--json", action="store_true", help="print JSON, not a table")


def run(arguments: argparse.Namespace) -> int:
    floor = arguments.min_db
    if floor is not None and not math.isfinite(floor):
        raise ExportproofError(f"--min-db is {floor}, but must be a number of decibels.")
    comparison = compare_folders(arguments.reference, arguments.port)
    print((_as_json if arguments.json else _as_table)(comparison, floor))
    return int(not comparison.passes(floor))


def compare_folders(reference: Path, port: Path) -> FolderPsnr:
    import numpy as np

    from exportproof.cases.images import read_image
    from exportproof.judge.metrics import decibels, rms

    listed = _images(reference), _images(port)
    if reference.samefile(port):
        raise ExportproofError(f"{reference} is given twice, which would prove nothing.")
    # cat.png matches cat.jpg, unless one folder has both.
    twins = {name for files in listed for name, n in Counter(map(stem, files)).items() if n > 1}
    ours, theirs = (
        {stem(file) + (file.suffix if stem(file) in twins else ""): file for file in files}
        for files in listed
    )
    figures, left_out = {}, {}
    for name in sorted(ours.keys() | theirs.keys()):
        if name not in ours or name not in theirs:
            left_out[name] = f"only in {reference if name in ours else port}"
            continue
        a, b = read_image(ours[name]), read_image(theirs[name])
        if a.size == b.size:
            figures[name] = decibels(255, rms(np.asarray(a, np.float64) - np.asarray(b)))
        else:
            left_out[name] = f"sizes differ: {a.width}×{a.height} and {b.width}×{b.height}"
    return FolderPsnr(figures, left_out)


def _images(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise ExportproofError(f"{folder} is not a folder. Give two folders of images.")
    if images := [
        entry.values["image"] for entry in read_folder(folder) if "image" in entry.values
    ]:
        return images
    raise ExportproofError(f"{folder} holds no images.")


def _as_table(comparison: FolderPsnr, floor: float | None) -> str:
    figures, below = comparison.psnr_db, comparison.below(floor)
    cells = {
        name: ("identical" if math.isinf(db) else f"{db:.2f} dB")
        + (f", below {floor:g}" if name in below else "")
        for name, db in figures.items()
    } | comparison.left_out
    width = max(map(len, cells))
    total = f"{len(figures)} compared, {len(comparison.left_out)} left out"
    if floor is not None:
        verdict = "PASS" if comparison.passes(floor) else "FAIL"
        total = f"{verdict}: {total}, {len(below)} below {floor:g} dB"
    return "\n".join([*(f"{name:{width}}  {cell}" for name, cell in cells.items()), total])


def _as_json(comparison: FolderPsnr, floor: float | None) -> str:
    figures = {name: None if math.isinf(db) else db for name, db in comparison.psnr_db.items()}
    report = {
        "passed": comparison.passes(floor),
        "min_db": floor,
        "psnr_db": figures,
        "left_out": comparison.left_out,
    }
    return json.dumps(report, indent=1, allow_nan=False)
