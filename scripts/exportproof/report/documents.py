"""summary.md, summary.tex and the section for a model card."""

import dataclasses
import re

from exportproof.report import prose, tables, wording
from exportproof.report.collecting import Report
from exportproof.report.markup import latex_table, latex_text, markdown_table, markdown_text

TITLE = "Export parity report"
LIST = r"\begin{list}{--}{\small\raggedright\topsep=-4pt \itemsep=1pt \parsep=0pt}"
LINES_A_PAGE = 24  # each may bring a heading with it
PREAMBLE = r"""\documentclass[10pt,a4paper]{article}
\usepackage[margin=20mm]{geometry}
\usepackage{booktabs,graphicx}
\setlength{\parindent}{0pt}
\setlength{\parskip}{6pt}
\setlength{\tabcolsep}{5pt}
% A table, shrunk only if it is wider than the page.
\newcommand{\fit}[1]{%
  \par\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{\small #1}\par}
\raggedbottom
\sloppy
\begin{document}
"""


def outcome(report: Report) -> str:
    return "Passed" if report.summary.passed else "Failed"


def markdown_summary(report: Report) -> str:
    summary = report.summary
    parts = [f"# {TITLE}\n", f"**{outcome(report)}:** {wording.tally(summary)}.\n"]
    if sentences := (*summary.reasons, *summary.notes):
        parts.append("".join(f"- {_item(sentence)}\n" for sentence in sentences))
    for table in tables.for_reading(report):
        parts += [f"## {markdown_text(table.title)}\n", markdown_table(table)]
    if findings := list(prose.findings(summary.rows, summary.several_hosts)):
        parts.append("## Findings\n")
    for heading, said in findings:
        parts += [f"**{markdown_text(heading)}**\n", "".join(f"- {_item(s)}\n" for s in said)]
    return "\n".join([*parts, "## Methods\n", markdown_text(prose.methods(report)) + "\n"])


def model_card(report: Report, model: str) -> str:
    own = report.by_model[model]
    shown = (
        tables.parity(own),
        tables.quality(own),
        tables.metrics_of(own, model),
        tables.latency(own),
    )
    parts = ["## Exported versions\n", *(markdown_table(table) for table in shown if table.lines)]
    digests = {row.artifact: row.sha256 for row in own.summary.rows if row.sha256}
    if digests:
        listing = "".join(f"- {markdown_text(name)}: `{sha}`\n" for name, sha in digests.items())
        parts += ["SHA-256 of the artifacts:\n", listing]
    return "\n".join([*parts, markdown_text(prose.methods(own)) + "\n"])


def latex_summary(report: Report) -> str:
    summary = report.summary
    parts = [
        f"{{\\LARGE\\bfseries {TITLE}}}\n",
        f"\\textbf{{{outcome(report)}:}} {latex_text(wording.tally(summary))}.\n",
        *(f"{latex_text(sentence)}\n" for sentence in (*summary.reasons, *summary.notes)),
    ]
    for table in tables.for_reading(report):
        parts.append(f"\\section*{{{latex_text(table.title)}}}")
        # In pieces, as a longtable is aligned only after a second run of pdflatex.
        for start in range(0, len(table.lines), LINES_A_PAGE):
            piece = dataclasses.replace(table, lines=table.lines[start : start + LINES_A_PAGE])
            parts.append(f"\\fit{{%\n{latex_table(piece).rstrip()}}}\n")
        parts.append(f"\\nopagebreak{{\\footnotesize {latex_text(table.caption)}\\par}}\n")
    if findings := list(prose.findings(summary.rows, summary.several_hosts)):
        parts.append("\\section*{Findings}\n")
    for heading, said in findings:
        parts += [f"\\textbf{{{latex_text(heading)}}}\\nopagebreak", LIST]
        parts += [
            *(f"\\item {latex_text(sentence)}" for sentence in said),
            "\\end{list}\\medskip\n",
        ]
    parts += ["\\section*{Methods}", latex_text(prose.methods(report)) + "\n", "\\end{document}\n"]
    return PREAMBLE + "\n".join(parts)


def _item(sentence: str) -> str:
    """At the start of an item, "- " or "1. " would open a list within the list."""
    return re.sub(r"^(\d*)([-+.)])(?= )", r"\1\\\2", markdown_text(sentence))
