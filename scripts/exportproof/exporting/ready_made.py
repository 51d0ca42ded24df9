"""Bring in an artifact that was made elsewhere, with the files that go with it."""

import shutil
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from exportproof import registry
from exportproof.cache import watch
from exportproof.cache.digests import files_under
from exportproof.errors import ExportproofError
from exportproof.exporting.folders import graph_files, main_port, ports_among
from exportproof.exporting.specs import TOKENIZER_FILES, TOKENIZER_SETTINGS, ExportSpec
from exportproof.sources.specs import HubRepo


def copy(spec: ExportSpec, folder: Path) -> Path:
    assert spec.file is not None
    target = folder / str(spec.file_name)
    if spec.file.is_dir():
        for name in files_under(spec.file):
            copy_file(spec.file / name, target / name)
        target.mkdir(exist_ok=True)
    else:
        copy_file(spec.file, target)
    for name in registry.FORMATS[spec.format].part("inspection").companions(spec.file):
        companion = spec.file.parent / name
        watch.files.add(companion)
        if companion.is_file():
            copy_file(companion, target.parent / name)
    return target


def fetch(spec: ExportSpec, repo: HubRepo, folder: Path, results: Path) -> Path:
    from exportproof.sources.hub import Snapshot, fetch_all

    snapshot = Snapshot(repo, results)
    path = PurePosixPath(spec.hub_file or "")
    target = folder / str(spec.file_name)
    if str(path) in snapshot.names:
        snapshot.fetch(str(path), target)
    elif not fetch_all(snapshot, list, str(path), target):
        graphs = [name for name in snapshot.names if registry.format_of(name)]
        raise ExportproofError(
            f'{repo.repo} has no "{path}". It has: {", ".join(graphs) or "no graph"}.'
        )
    for name in registry.FORMATS[spec.format].part("inspection").companions(target):
        if str(path.parent / name) in snapshot.names:
            snapshot.fetch(str(path.parent / name), target.parent / name)
    if spec.hub_tokenizer and set(TOKENIZER_FILES) & set(snapshot.names):
        for name in {*TOKENIZER_FILES, *TOKENIZER_SETTINGS} & set(snapshot.names):
            snapshot.fetch(name, folder / "tokenizer" / name)
    return target


def with_siblings(spec: ExportSpec, repo: HubRepo, results: Path) -> ExportSpec:
    """A port on the Hub that generates, with each of its graphs, which only a listing can tell."""
    from exportproof.sources.hub import Snapshot

    path = PurePosixPath(spec.hub_file or "")
    files = [PurePosixPath(name) for name in Snapshot(repo, results).names]
    is_named = bool(registry.format_of(path))
    for folder in [path.parent] if is_named else [path, path / spec.format]:
        names = {file.relative_to(folder).parts[0] for file in files if folder in file.parents}
        if names := {name for name in names if registry.format_of(name) == spec.format}:
            break
    if (name := path.name if is_named else main_port(names, spec.precision)) is None:
        if registry.FORMATS[spec.format].cache == "own":  # the folder itself is the port
            return spec
        ports = ", ".join(ports_among(names)) or "none"
        raise ExportproofError(f'Name one of the ports in "{path}" of {repo.repo}. It has {ports}.')
    graphs = {
        graph: replace(spec, hub_file=str(folder / file), stem=Path(file).stem, generates=False)
        for graph, file in graph_files(name, names).items()
    }
    return replace(spec, hub_file=str(folder / name), graphs=graphs)


def copy_file(source: Path, target: Path) -> None:
    """A link would let a later edit of the user's file change the results."""
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
