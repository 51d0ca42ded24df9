"""Every file of the report, from the records alone: no time or path enters them."""

from collections.abc import Mapping
from pathlib import Path

from exportproof.records import files, manifest
from exportproof.report import documents, prose, tables
from exportproof.report.collecting import Report
from exportproof.report.figures import draw_figures
from exportproof.report.manifest import build_manifest
from exportproof.report.markup import (
    csv_table,
    latex_table,
    latex_text,
    markdown_table,
    markdown_text,
)
from exportproof.report.page import page
from exportproof.report.pull_request import pull_request_summary
from exportproof.report.selection import JUDGED_AGAIN


def write_reports(report: Report, results: Path, folder: Path) -> None:
    report = Report(files.as_read(report.study), files.as_read(report.summary), report.records)
    written = render(report, draw_figures(report, results / ".store" / "figures"))
    written[manifest.FILE] = files.encode(build_manifest(report, results, written))
    for name, data in written.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def render(report: Report, figures: Mapping[str, bytes]) -> dict[str, bytes]:
    """Each file's bytes, by its path under results/. `verify` gives it the stored figures."""
    methods = prose.methods(report)
    texts = {
        "report.html": page(report, figures),
        "summary.md": documents.markdown_summary(report),
        "pull-request.md": pull_request_summary(report.summary),
        "summary.tex": documents.latex_summary(report),
        "summary.csv": csv_table(tables.parity(report)),
        "bench.csv": csv_table(tables.latency(report)),
        "ops.csv": csv_table(tables.ops(report)),
        "tables/methods.md": markdown_text(methods) + "\n",
        "tables/methods.tex": latex_text(methods) + "\n",
    }
    for table in tables.whole(report):
        texts[f"tables/{table.name}.md"] = markdown_table(table)
        texts[f"tables/{table.name}.csv"] = csv_table(table)
        texts[f"tables/{table.name}.tex"] = f"% {latex_text(table.caption)}\n{latex_table(table)}"
    for model in report.by_model:
        texts[f"tables/model-card-{model}.md"] = documents.model_card(report, model)
    records: dict[str, object] = {"summary.json": report.summary, "study.json": report.study}
    for stored in report.records:
        if stored.place.record.startswith(f"{JUDGED_AGAIN}/"):
            records[stored.place.record] = files.as_read(stored.parity)
    return {
        **{name: files.encode(record) for name, record in records.items()},
        **{name: text.encode() for name, text in texts.items()},
        **figures,
    }
