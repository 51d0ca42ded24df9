"""Fetch, copy or build a model's checkpoint."""

import functools
import shutil
from pathlib import Path

from exportproof import registry
from exportproof.cache import authors, watch
from exportproof.cache.digests import Digests, digest_of, files_under
from exportproof.errors import ExportproofError
from exportproof.records import files
from exportproof.records.fixtures import Checkpoint
from exportproof.sources.building import WEIGHTS, build, tensors_of
from exportproof.sources.inference import infer_task
from exportproof.sources.selection import has_weights, needed_files
from exportproof.sources.specs import CheckpointSpec, Code
from exportproof.steps.job import Job


def run(spec: CheckpointSpec, job: Job) -> None:
    folder = job.out / "files"
    folder.mkdir()
    commit, code = None, {}
    if spec.builder:
        name = str(spec.builder)
        _save_weights(spec.builder, folder)
        if spec.folder:  # the config and tokenizer of a module that was in memory
            shutil.copytree(spec.folder.path, folder, dirs_exist_ok=True)
        # Equal weights are not enough: an edit to forward() changes no weight.
        read = {path for path in map(Path, watch.seen().files) if _is_source(path, job)}
        read |= {spec.builder.file, *spec.builder.depends_on}
        code = dict(sorted(_digest(path, spec.builder) for path in read))
    elif spec.packed:
        name = spec.packed.name
        registry.FORMATS[registry.format_of(name)].part("weights_only").unpack(spec.packed, folder)
    elif spec.folder:
        name = spec.folder.path.name
        for file in spec.folder.needed():
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(spec.folder.path / file, folder / file)
    else:
        from exportproof.sources.hub import Snapshot, fetch_all

        assert spec.hub is not None
        snapshot = Snapshot(spec.hub, job.results)
        name, commit = spec.hub.repo, snapshot.commit
        select = functools.partial(needed_files, with_code=spec.trust_remote_code)
        if not has_weights(fetch_all(snapshot, select, spec.subfolder, folder)):
            raise ExportproofError(
                f"{name} has no .safetensors or .bin weights, or none could be fetched."
            )
    digests = {file: job.digest(folder / file) for file in files_under(folder)}
    size = sum((folder / file).stat().st_size for file in digests)
    record = Checkpoint(name, commit, infer_task(folder), digest_of([digests, code]), size, code)
    files.write(job.out / "checkpoint.json", record)
    job.facets["task"] = str(record.task)


def _save_weights(builder: Code, folder: Path) -> None:
    from safetensors.torch import save_file

    tensors = tensors_of(build(builder))
    save_file({name: t.cpu().contiguous().clone() for name, t in tensors.items()}, folder / WEIGHTS)


def _is_source(path: Path, job: Job) -> bool:
    """Not what differs from one host to the next, as the checkpoint must not."""
    return path.is_file() and not (authors.is_installed(path) or path.is_relative_to(job.results))


def _digest(path: Path, builder: Code) -> tuple[str, str]:
    home = builder.file.parent
    name = path.relative_to(home).as_posix() if path.is_relative_to(home) else path.name
    return name, Digests().path(path) or ""
