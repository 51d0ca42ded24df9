"""A sample's other right answers on disk: one .npz in the fixture's `others/`."""

from collections.abc import Sequence
from pathlib import Path

from exportproof.arrays import Array, Arrays, load_arrays, save_arrays
from exportproof.records.fixtures import Sample


def save_others(fixture: Path, file: str, others: Sequence[Arrays]) -> None:
    (fixture / "others").mkdir(exist_ok=True)
    flat = {f"{n}/{name}": a for n, other in enumerate(others) for name, a in other.items()}
    save_arrays(fixture / "others" / file, flat)


def load_others(fixture: Path, sample: Sample) -> list[Arrays]:
    others: dict[str, dict[str, Array]] = {}
    flat = load_arrays(fixture / "others" / sample.file) if sample.has_others else {}
    for key, values in flat.items():
        number, _, name = key.partition("/")
        others.setdefault(number, {})[name] = values
    return list(others.values())
