"""Config entries for ports that were only named, as `init` and `check` are given them."""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

from exportproof.config.paths import is_hub_id
from exportproof.config.resolving import RESERVED
from exportproof.errors import ExportproofError
from exportproof.exporting.ready_made import fetch
from exportproof.exporting.specs import ExportSpec
from exportproof.parts import CHECKPOINT
from exportproof.records.artifacts import Inspection
from exportproof.registry import FORMATS, format_of
from exportproof.signature import Axis, Input, nearest_size
from exportproof.sources.specs import HubRepo

MOST_FILES = 8  # that are taken from a repo unasked; each is downloaded
LENGTH = 32
SIZES = (  # the first whose pattern is in an axis's name
    ("batch|^[nb]$", 1),
    ("height|width|^[hw]$", 224),
    ("sample", 16_000),
    ("total", 2 * LENGTH),  # a cache and the tokens after it
)


def model_name(text: str) -> str:
    name = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:60]
    return "model" if not name or name in RESERVED else name


def artifact_name(text: str, taken: Collection[str]) -> str:
    """One that can be a folder's, and that is not taken in any letter case."""
    name = re.sub(r"[^A-Za-z0-9._-]+", "-", text).strip("._-")[:60] or "port"
    used = {CHECKPOINT, *map(str.lower, taken)}
    candidates = (name, *(f"{name}-{number}" for number in range(2, len(used) + 2)))
    return next(other for other in candidates if other.lower() not in used)


def is_graph(path: object) -> bool:
    """Whether it is a port that runs without its source."""
    return bool((format := format_of(path)) and FORMATS[format].runtime)


def on_hub(written: str) -> tuple[str, str] | None:
    """The repo and the file in `owner/repo/path/to/model.onnx`, unless that may be a local path."""
    parts = written.split("/", 2)
    if len(parts) < 3 or not format_of(written) or Path(parts[0]).exists():
        return None
    return (repo, parts[2]) if is_hub_id(repo := "/".join(parts[:2])) else None


def graphs_among(names: Iterable[str]) -> list[str]:
    """The ports in a listing of files. A package is a folder of them."""
    places = (place for name in map(PurePosixPath, names) for place in (name, *name.parents))
    return sorted({str(p) for p in places if is_graph(p) and not p.name.startswith(".")})


def graphs_of_repo(repo: str, names: Iterable[str]) -> list[str]:
    if len(graphs := graphs_among(names)) > MOST_FILES:
        raise ExportproofError(
            f"{repo} holds {len(graphs):,} graphs, and no checkpoint. Name one of them, as in "
            f"{repo}/{graphs[0]}."
        )
    return graphs


def inspected(export: ExportSpec) -> Inspection | None:
    """Of a ready-made graph. None for a damaged one: its `export` step will say what is wrong."""
    format = FORMATS.get(export.format)
    if format is None or format.graph or not (export.file or format_of(export.hub_file)):
        return None
    with TemporaryDirectory(prefix="exportproof-") as scratch:
        file = export.file
        if export.hub:
            file = fetch(export, export.hub, Path(scratch), Path(scratch))
        with suppress(Exception):
            return format.part("inspection").inspect(file)
    return None


@dataclass(frozen=True)
class LoneFiles:
    """A model that is only graphs, as its config is to have it."""

    artifacts: dict[str, dict[str, Any]]
    axes: dict[str, int]

    @classmethod
    def of(cls, paths: Iterable[str], home: Path, hub: HubRepo | None = None) -> "LoneFiles":
        artifacts: dict[str, dict[str, Any]] = {}
        inputs: list[tuple[Input, ...]] = []
        for path in paths:
            export = ExportSpec(format_of(path), "fp32", hub=hub, hub_file=path)
            seen = inspected(export if hub else ExportSpec(export.format, "fp32", file=home / path))
            entry = {"repo": hub.repo, "revision": hub.revision} if hub else {}
            entry |= {"path": path} | ({"precision": seen.precision} if seen else {})
            name = artifact_name(PurePosixPath(path).stem, artifacts)
            artifacts[name] = {key: value for key, value in entry.items() if value}
            inputs += [seen.inputs] if seen else []
        return cls(artifacts, usual_sizes(inputs, {}))


def usual_sizes(
    signatures: Iterable[tuple[Input, ...]], known: Mapping[str, Any]
) -> dict[str, int]:
    """`axes` for the dynamic axes that are not `known`: a batch of one, and modest lengths."""
    sizes: dict[str, int] = {}
    for signature in signatures:
        is_batched = any(len(spec.shape or ()) > 1 for spec in signature)
        for spec in (spec for spec in signature if not spec.choices):
            for index, axis in enumerate(spec.shape or ()):
                place = f"{spec.name}.{index}"
                if isinstance(axis, Axis) and not {axis.name, place} & known.keys():
                    size = _derived(axis.name, {**sizes, **known})
                    size = size or _usual(spec, index, axis.name, is_batched)
                    sizes.setdefault(axis.name or place, nearest_size(spec, index, size))
    return sizes


def _usual(spec: Input, index: int, name: str, is_batched: bool) -> int:
    for pattern, size in SIZES:
        if re.search(pattern, name, re.IGNORECASE):
            return size
    shape, is_real = spec.shape or (), spec.dtype.startswith("float")
    if index == 0 and is_batched:
        return 1
    if len(shape) == 4 and is_real and not re.search("seq|len|past|time|frame", name):
        return 3 if index == 1 and not (shape[3] == 3 and "channel" not in name) else 224
    is_sound = (
        is_real and re.search("audio|wav|input_values", spec.name) and index == len(shape) - 1
    )
    return 16_000 if is_sound else LENGTH


def _derived(name: str, sizes: Mapping[str, Any]) -> int | None:
    """Exporters name some axes by a rule, such as "past + 1" or "2*tokens"."""
    if not re.search(r"[+*]", name):
        return None
    total = 0
    for term in name.split("+"):
        product = 1
        for factor in map(str.strip, term.split("*")):
            size = int(factor) if factor.isdecimal() else sizes.get(factor)
            product *= size if isinstance(size, int) else LENGTH
        total += product
    return total
