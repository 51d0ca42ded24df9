"""Data sets written as their own tools write them."""

import json

import pyarrow as pa
import pyarrow.parquet as pq


def classes(*names):
    return {"names": list(names), "_type": "ClassLabel"}


def jsonl(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def parquet(path, rows, features=None, **options):
    recorded = features and {"huggingface": json.dumps({"info": {"features": features}})}
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows, metadata=recorded), path, **options)
    return path


def shards(folder, rows, split="test", **options):
    for number, part in enumerate((rows[:1], rows[1:])):
        parquet(folder / "data" / f"{split}-0000{number}-of-00002-9f86d0.parquet", part, **options)
    return folder


def saved(folder, rows, features=None):
    """What `Dataset.save_to_disk` leaves."""
    folder.mkdir(parents=True)
    table, name = pa.Table.from_pylist(rows), "data-00000-of-00001.arrow"
    with pa.ipc.new_stream(folder / name, table.schema) as writer:
        writer.write_table(table, max_chunksize=2)
    (folder / "state.json").write_text(json.dumps({"_data_files": [{"filename": name}]}))
    (folder / "dataset_info.json").write_text(json.dumps({"features": features}))
    return folder


def saved_splits(folder, features=None, **splits):
    for name, rows in splits.items():
        saved(folder / name, rows, features)
    (folder / "dataset_dict.json").write_text(json.dumps({"splits": list(splits)}))
    return folder


def workbook(path, **sheets):
    import openpyxl

    book = openpyxl.Workbook()  # its first sheet stays, and is empty
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def as_table(rows):
    return [list(rows[0]), *(list(row.values()) for row in rows)]
