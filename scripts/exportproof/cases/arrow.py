"""Parquet and Arrow files, as the Hub publishes data sets and as `datasets` saves them."""

import bisect
import functools
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from exportproof.cases import folders
from exportproof.cases.embedded import Media, file_name
from exportproof.cases.entries import CaseEntry, plain_key
from exportproof.cases.features import class_columns, with_class_names
from exportproof.cases.limits import MAX_COLUMNS, check_count, check_file
from exportproof.cases.selection import Selection
from exportproof.errors import ExportproofError, describe

SUFFIXES = (".parquet", ".pq", ".arrow")
BATCH_ROWS = 256
Row = dict[str, Any]


@dataclass(frozen=True)
class Block:
    """The least that can be read of a file: a row group, or a record batch."""

    rows: int
    batches: Callable[[], Iterable[Any]]
    unread: tuple[str, ...] = ()  # columns whose bytes are there in every row, and are left out


def read_shards(
    shards: Sequence[Path], selection: Selection, media: Media, features: Row | None = None
) -> Iterator[tuple[int, CaseEntry]]:
    """The rows of one split, numbered. Only the blocks that hold a wanted row are read."""
    counts = []
    for shard in shards:
        with _opened(shard, media) as (_, blocks):
            counts.append(sum(block.rows for block in blocks))
    if selection.count is None:
        check_count(sum(counts), shards[0].name)
    drawn, warnings = selection.draw(range(sum(counts)))
    wanted, start = [index for _, index in drawn], 0
    for shard, count in zip(shards, counts, strict=True):
        if own := _within(wanted, start, count):
            media.holders.append(shard)
            with _opened(shard, media) as (schema, blocks):
                layout = _Layout(shard, schema, features, selection, media)
                for index, row in _rows(blocks, own):
                    number = start + index + 1
                    yield number, layout.entry(row, index + 1, number, warnings)
        start += count


def _within(indices: list[int], start: int, count: int) -> list[int]:
    """Those of the sorted indices that fall in a part of the rows, counted from its start."""
    low, high = (bisect.bisect_left(indices, bound) for bound in (start, start + count))
    return [index - start for index in indices[low:high]]


def _rows(blocks: list[Block], wanted: list[int]) -> Iterator[tuple[int, Row]]:
    end = 0
    for block in blocks:
        start, end = end, end + block.rows
        for batch in block.batches() if _within(wanted, start, block.rows) else ():
            own, batch = _within(wanted, start, len(batch)), _in_microseconds(batch)
            parts = [batch] if len(own) == len(batch) else [batch.slice(at, 1) for at in own]
            rows = (row for part in parts for row in part.to_pylist() or [{}] * len(part))
            for index, row in zip(own, rows, strict=True):
                unread = {name: {**(row.get(name) or {}), "bytes": b""} for name in block.unread}
                yield start + index, row | unread
            start += len(batch)


def _in_microseconds(batch: Any) -> Any:
    """pandas counts nanoseconds, which Python's times cannot hold."""
    import pyarrow

    for index, kind in enumerate(batch.schema.types):
        if pyarrow.types.is_timestamp(kind) and kind.unit == "ns":
            column = batch[index].cast(pyarrow.timestamp("us", kind.tz), safe=False)
            batch = batch.set_column(index, batch.schema.names[index], column)
    return batch


@contextmanager
def _opened(path: Path, media: Media) -> Iterator[tuple[Any, list[Block]]]:
    """A file's schema and its blocks."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise ExportproofError(
            f"{path.name} is read with the package pyarrow, which is not installed. "
            'Run: pip install "exportproof[parquet]"'
        ) from None
    check_file(path, sys.maxsize)
    try:
        with pyarrow.memory_map(str(path)) as file:
            if path.suffix.lower() == ".arrow":
                is_stream = file.read_at(6, 0) != b"ARROW1"
                file.seek(0)
                table = (pyarrow.ipc.open_stream if is_stream else pyarrow.ipc.open_file)(file)
                table = table.read_all()  # which copies nothing out of the map
                table.validate()
                yield table.schema, [Block(len(table), lambda: table.to_batches(BATCH_ROWS))]
            else:
                parquet = pyarrow.parquet.ParquetFile(file, pre_buffer=False)
                groups = range(parquet.num_row_groups)
                yield parquet.schema_arrow, [_row_group(parquet, n, media) for n in groups]
    except ExportproofError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        if getattr(error, "errno", None):  # the system's, and no fault of this file
            raise
        raise ExportproofError(
            f"{path} is damaged, or is no Parquet or Arrow file ({describe(error)}). "
            "Download or save it again."
        ) from error


def _row_group(parquet: Any, number: int, media: Media) -> Block:
    group, unread, leaves = parquet.metadata.row_group(number), [], None
    if not media.unpacks and (packed := _packed_columns(parquet.schema_arrow)):
        leaves = []
        for chunk in map(group.column, range(group.num_columns)):
            name, counted = chunk.path_in_schema.removesuffix(".bytes"), chunk.statistics
            if name in packed and counted and counted.has_null_count and not counted.null_count:
                unread.append(name)
            else:
                leaves.append(chunk.path_in_schema.partition(".list.")[0])
        leaves = list(dict.fromkeys(leaves))
    batches = functools.partial(
        parquet.iter_batches, BATCH_ROWS, [number], leaves, use_threads=False
    )
    return Block(group.num_rows, batches, tuple(unread))


def _packed_columns(schema: Any) -> list[str]:
    """The columns of files: bare bytes, or `bytes` beside a `path`."""
    import pyarrow

    def holds_bytes(kind: Any) -> bool:
        if pyarrow.types.is_struct(kind):
            return sorted(field.name for field in kind) == ["bytes", "path"]
        return kind in (pyarrow.binary(), pyarrow.large_binary(), pyarrow.binary_view())

    return [field.name for field in schema if holds_bytes(field.type)]


class _Layout:
    """What one file's columns hold."""

    def __init__(
        self, path: Path, schema: Any, features: Row | None, selection: Selection, media: Media
    ):
        self._path, self._names, self._media = path, schema.names, media
        if len(set(self._names)) < len(self._names) or len(self._names) > MAX_COLUMNS:
            raise ExportproofError(
                f"{path.name} has one name for two columns, or more columns than the limit of "
                f"{MAX_COLUMNS:,}. Rename or remove some."
            )
        if features is None:
            recorded = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
            features = recorded.get("info", {}).get("features")
        self._features = {n: f for n, f in (features or {}).items() if n in self._names}
        self._packed = _packed_columns(schema)
        self._classes = [n for n, f in self._features.items() if '"ClassLabel"' in json.dumps(f)]
        asked = {plain_key(column or "") for _, column in selection.columns}
        self._numbered = [n for n in self._classes if plain_key(f"{n}_id") in asked]
        labels = class_columns(self._features)
        self._roles = {"label": labels[0]} if len(labels) == 1 else {}

    def entry(self, row: Row, line: int, number: int, warnings: tuple[str, ...]) -> CaseEntry:
        files = {name: row.pop(name) for name in self._packed}
        # Dates become text and NaN becomes null, as when the rows are saved as JSON.
        values = msgspec.json.decode(msgspec.json.encode(row))
        numbers = {f"{name}_id": values[name] for name in self._numbered}
        for name in self._classes:
            values[name] = with_class_names(values[name], self._features[name])
        roles = dict(self._roles)
        for column, (name, file) in enumerate(files.items(), 1):
            file = file if isinstance(file, dict) else {"bytes": file}
            own = file_name(file.get("path"))
            if (data := file["bytes"]) is None:
                values[name] = file.get("path")
            else:
                own = own or f"case-{number}"
                values[name] = self._media.path(self._path, line, column, own, data)
            if kind := self._kind(name, own or ""):
                roles.setdefault(kind, name)
        values = numbers | {name: values[name] for name in self._names}
        return CaseEntry(
            values, f"{self._path.name}, row {line}", warnings, roles, self._path.parent
        )

    def _kind(self, column: str, file: str) -> str | None:
        feature = self._features.get(column)
        stated = str(feature.get("_type")).lower() if isinstance(feature, dict) else None
        kinds = (stated, plain_key(column), folders.kind_of(file))
        return next((kind for kind in kinds if kind in ("audio", "image")), None)
