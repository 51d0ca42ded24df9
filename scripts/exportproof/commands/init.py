"""Write a commented starter config, with the task inferred and the revision pinned."""

import argparse
import json
import os
import shlex
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from exportproof.commands import add_output
from exportproof.errors import ExportproofError
from exportproof.parts import ANY_TASK
from exportproof.registry import TASKS
from exportproof.sources.inference import LEFT_UNCHECKED, best_task

if TYPE_CHECKING:
    from exportproof.config.drafting import LoneFiles


@dataclass(frozen=True)
class Starter:
    name: str
    source: str  # as the config is to have it
    task: str
    commit: str | None = None
    has_code: bool = False
    needs_cases: bool = False
    lone: "LoneFiles | None" = None  # where there are only ports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", help="a Hub id, a checkpoint folder, file.py:function, or a port on its own"
    )
    parser.add_argument("--revision", help="the Hub branch, tag or commit to pin (default: main)")
    add_output(parser, "config.yaml", "FILE", "where to write it")
    parser.add_argument("--force", action="store_true", help="replace the file if it exists")


def run(arguments: argparse.Namespace) -> int:
    output: Path = arguments.output
    if os.path.lexists(output) and not arguments.force:
        raise ExportproofError(f"{output} exists. Name another with --output, or add --force.")
    starter = describe_source(arguments.source, arguments.revision, output.absolute().parent)
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with output.open("w" if arguments.force else "x", encoding="utf-8") as file:
            file.write(render(starter))
    except OSError as error:
        raise ExportproofError(f"{output} cannot be written: {error.strerror}.") from None
    print(f"Wrote {output}, with the task {starter.task}.")
    if starter.lone:
        print("There is no source, so its backends are compared with one another, and none passes.")
    elif starter.task == ANY_TASK and not starter.lone:
        print(f"No other task is known to fit, so {LEFT_UNCHECKED}.")
    if starter.has_code:
        print("The checkpoint brings code. Read it before you set `trust_remote_code: true`.")
    if starter.needs_cases:
        name, form = TASKS[ANY_TASK].cases
        print(f"Save its inputs in {output.parent / name}: {form}.")
    print(f"Next: exportproof run {shlex.quote(str(output))}")
    return 0


def describe_source(source: str, revision: str | None, home: Path) -> Starter:
    """What a config needs, with paths relative to `home`. No checkpoint is fetched, no code run."""
    from exportproof.config.drafting import LoneFiles, graphs_among, is_graph, model_name, on_hub
    from exportproof.config.paths import is_code, is_hub_id
    from exportproof.sources.selection import has_weights
    from exportproof.sources.specs import CheckpointFolder

    path = Path(source).expanduser()
    if in_repo := on_hub(source):
        return _from_hub(in_repo[0], revision, in_repo[1])
    if is_hub_id(source) and not (is_code(source) or is_graph(source) or path.exists()):
        return _from_hub(source, revision)
    if revision is not None:
        raise ExportproofError(f"--revision applies only to a Hub id, and {source} is none.")
    if is_code(source):
        file, _, function = str(path).rpartition(":")
        if not function.isidentifier() or not Path(file).is_file():
            raise ExportproofError(f'{source} must be "file.py:function", in a file that exists.')
        written = f"{_relative(Path(file), home)}:{function}"
        return Starter(model_name(Path(file).stem), written, ANY_TASK, needs_cases=True)
    if path.is_dir() and not is_graph(path) and has_weights(CheckpointFolder(path).needed()):
        return _from_folder(path, model_name(path.resolve().name), _relative(path, home), None)
    graphs = [path] if is_graph(path) and path.exists() else []
    if not graphs and path.is_dir():
        graphs = [path / name for name in graphs_among(other.name for other in path.iterdir())]
    if not graphs:
        raise ExportproofError(
            f'{source} is no Hub id, no "file.py:function", no ONNX or Core ML file, and no folder '
            "with those or with a .safetensors or .bin checkpoint."
        )
    lone = LoneFiles.of([_relative(graph, home) for graph in graphs], home.resolve())
    return Starter(model_name(path.resolve().stem), source, ANY_TASK, lone=lone)


def _from_hub(repo: str, revision: str | None, file: str | None = None) -> Starter:
    from exportproof.config.drafting import LoneFiles, graphs_of_repo, model_name
    from exportproof.sources.hub import Snapshot
    from exportproof.sources.selection import has_weights, needed_files
    from exportproof.sources.specs import HubRepo

    with tempfile.TemporaryDirectory() as scratch:
        snapshot = Snapshot(HubRepo(repo, revision, "pin.json"), Path(scratch))
        needed = needed_files(snapshot.names, with_code=False)
        name = model_name(repo.rpartition("/")[2])
        if file or not has_weights(needed):
            if not (graphs := [file] if file else graphs_of_repo(repo, snapshot.names)):
                raise ExportproofError(
                    f"{repo} has no .safetensors or .bin weights, and no ONNX or Core ML file."
                )
            lone = LoneFiles.of(graphs, Path(scratch), HubRepo(repo, snapshot.commit, "pin.json"))
            return Starter(name, repo, ANY_TASK, lone=lone)
        folder = Path(scratch) / "files"
        for part in needed:
            if not has_weights([part]):
                snapshot.fetch(part, folder / part)
        return _from_folder(folder, name, repo, snapshot.commit)


def _from_folder(folder: Path, name: str, source: str, commit: str | None) -> Starter:
    from exportproof.sources.pretrained import WITH_AUTO_MAP, read_settings

    has_code = any("auto_map" in read_settings(folder, file, dict) for file in WITH_AUTO_MAP)
    return Starter(name, source, best_task(folder), commit, has_code)


def render(starter: Starter) -> str:
    from exportproof.config.schema import DEFAULT_BACKENDS

    model = _without_source(starter.lone) if starter.lone else _with_source(starter)
    lines = [
        "# Paths are relative to this file. exportproof's config/README.md describes every key.",
        "models:",
        f'  "{starter.name}":',
        *(f"    {line}" for line in model),
        "",
        "# coreml needs a Mac, and is `unavailable` elsewhere. coreml-emulated runs anywhere.",
        f"backends: [{', '.join(DEFAULT_BACKENDS)}]",
        "benchmark: {threads: 1}  # false checks the answers alone",
    ]
    return "\n".join(lines) + "\n"


def _with_source(starter: Starter) -> list[str]:
    from exportproof.config.schema import DEFAULT_ARTIFACTS, GENERATING_ARTIFACTS

    # A JSON string is valid YAML, and keeps a name like "no" or "1e5" from changing its type.
    model = [f"source: {json.dumps(starter.source, ensure_ascii=False)}"]
    if starter.commit:
        model += [f'revision: "{starter.commit}"']
    if starter.has_code:
        model += ["# trust_remote_code: true  # the checkpoint brings code: read it first"]
    model += [f"task: {starter.task}"]
    entry = TASKS[starter.task]
    cases, form = entry.cases
    if starter.needs_cases:
        model += [f"cases: {cases}  # {form}"]
    else:
        model += ["# A pass speaks only for its cases, so put yours in place of the built-in ones."]
        model += [f"# cases: {cases}  # {form}"]
    if entry.length:
        model += ["# length: {}  # of static artifacts, in {}".format(*entry.length)]
    if entry.generates:
        model += ["# max_new_tokens: 32  # for each case"]
    model += ["artifacts:"]
    for name, settings in (GENERATING_ARTIFACTS if entry.generates else DEFAULT_ARTIFACTS).items():
        pairs = ", ".join(f"{key}: {str(value).lower()}" for key, value in settings.items())
        model += [f"  {name}: {{{pairs}}}"]
    model += [
        "  # onnx-int8: {format: onnx, dynamic: true, precision: int8}",
        "  # coreml-mixed: {format: coreml, precision: fp16, keep_fp32: auto}  # if FP16 fails",
        "  # published: {path: ports/model.onnx}  # a file that was made elsewhere",
    ]
    return model


def _without_source(lone: "LoneFiles") -> list[str]:
    def written(value: object) -> str:
        return json.dumps(value, ensure_ascii=False)

    model = [
        "# With no `source`, a row is `unchecked` at best, and fails if its backend disagrees.",
        "reference: itself",
        "# cases: inputs/  # one .npz a case, keyed by the inputs' names, in place of seeded ones",
    ]
    model += [f"axes: {written(lone.axes)}  # guessed, for seeded inputs"] if lone.axes else []
    model += ["artifacts:"]
    for name, settings in lone.artifacts.items():
        model += [f"  {written(name)}:", *(f"    {k}: {written(v)}" for k, v in settings.items())]
    return model


def _relative(path: Path, home: Path) -> str:
    """A path with ./ in front, so that a folder that goes missing is never sought on the Hub."""
    relative = os.path.relpath(path.absolute(), home.resolve())
    return relative if relative.startswith("../") else f"./{relative}"
