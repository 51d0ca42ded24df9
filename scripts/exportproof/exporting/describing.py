"""What an artifact's record says of its files: their inspection, digest and size."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path

from exportproof.cache.digests import digest_of, files_under
from exportproof.errors import ExportproofError
from exportproof.formats.precision import coarsest
from exportproof.parts import MAIN
from exportproof.records.artifacts import Artifact, Inspection
from exportproof.registry import FORMATS


def artifact_of(format: str, precision: str, paths: Mapping[str, Path]) -> Artifact:
    """Our own export, from the file of each of its graphs."""
    graphs = {name: Artifact(format, precision, path.name) for name, path in paths.items()}
    if list(graphs) == [MAIN]:
        return graphs[MAIN]
    return Artifact(format, precision, None, graphs=graphs)


def described(artifact: Artifact, folder: Path, digest: Callable[[Path], str]) -> Artifact:
    if artifact.graphs:
        graphs = {name: described(g, folder, digest) for name, g in artifact.graphs.items()}
        return _as_one(dataclasses.replace(artifact, graphs=graphs))
    assert artifact.file is not None
    path = folder / artifact.file
    inspector = FORMATS[artifact.format].part("inspection")
    inspection = artifact.inspection or inspector.inspect(path)
    if broken := [f.message for f in inspection.findings if f.severity == "error"]:
        raise ExportproofError(" ".join(broken))
    parts = [path / name for name in files_under(path)] if path.is_dir() else [path]
    parts += [path.parent / name for name in inspector.companions(path)]
    digests = {part.relative_to(path.parent).as_posix(): digest(part) for part in parts}
    return dataclasses.replace(
        artifact,
        inspection=inspection,
        notes=(*artifact.notes, *inspection.notes),
        sha256=digests[path.name] if list(digests) == [path.name] else digest_of(digests),
        size_bytes=sum(part.stat().st_size for part in parts),
    )


def _as_one(artifact: Artifact) -> Artifact:
    """Several graphs together. It declares no inputs of its own: its driver feeds each graph."""
    each = {name: g.inspection for name, g in artifact.graphs.items() if g.inspection}
    findings = (
        dataclasses.replace(finding, message=f"{name}: {finding.message}")
        for name, seen in each.items()
        for finding in seen.findings
    )
    notes = (f"{name}: {note}" for name, g in artifact.graphs.items() for note in g.notes)
    inspection = Inspection(
        inputs=(),
        outputs=tuple(name for seen in each.values() for name in seen.outputs),
        findings=tuple(findings),
        ops=dict(sum((Counter(seen.ops) for seen in each.values()), Counter[str]())),
        precision=coarsest(seen.precision for seen in each.values()),
    )
    return dataclasses.replace(
        artifact,
        inspection=inspection,
        notes=(*artifact.notes, *notes),
        sha256=digest_of({name: graph.sha256 for name, graph in artifact.graphs.items()}),
        size_bytes=sum(graph.size_bytes or 0 for graph in artifact.graphs.values()),
    )
