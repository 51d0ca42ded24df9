"""Write a commented starter config, with the task inferred and the revision pinned."""

import argparse
import json
import os
import re
import shlex
import tempfile
from dataclasses import dataclass
from pathlib import Path

from exportproof.commands import add_output
from exportproof.errors import ExportproofError
from exportproof.parts import ANY_TASK
from exportproof.registry import TASKS


@dataclass(frozen=True)
class Starter:
    name: str
    source: str  # as the config is to have it
    task: str
    commit: str | None = None
    has_code: bool = False
    needs_cases: bool = False


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", help="a Hub id, a checkpoint folder, or file.py:function")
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
    if starter.has_code:
        print("The checkpoint brings code. Read it before you set `trust_remote_code: true`.")
    if starter.needs_cases:
        name, form = TASKS[ANY_TASK].cases
        print(f"Save its inputs in {output.parent / name}: {form}.")
    print(f"Next: exportproof run {shlex.quote(str(output))}")
    return 0


def describe_source(source: str, revision: str | None, home: Path) -> Starter:
    """What a config needs, with paths relative to `home`. No weights are fetched, no code run."""
    from exportproof.config.paths import is_code, is_hub_id
    from exportproof.sources.selection import has_weights
    from exportproof.sources.specs import CheckpointFolder

    path = Path(source).expanduser()
    if is_hub_id(source) and not is_code(source) and not path.exists():
        return _from_hub(source, revision)
    if revision is not None:
        raise ExportproofError(f"--revision applies only to a Hub id, and {source} is none.")
    if is_code(source):
        file, _, function = str(path).rpartition(":")
        if not function.isidentifier() or not Path(file).is_file():
            raise ExportproofError(f'{source} must be "file.py:function", in a file that exists.')
        written = f"{_relative(Path(file), home)}:{function}"
        return Starter(_name(Path(file).stem), written, ANY_TASK, needs_cases=True)
    if not path.is_dir() or not has_weights(CheckpointFolder(path).needed()):
        raise ExportproofError(
            f'{source} is no Hub id, no "file.py:function", and no folder with a .safetensors or '
            ".bin checkpoint."
        )
    return _from_folder(path, _name(path.resolve().name), _relative(path, home), None)


def _from_hub(repo: str, revision: str | None) -> Starter:
    from exportproof.sources.hub import Snapshot
    from exportproof.sources.selection import has_weights, needed_files
    from exportproof.sources.specs import HubRepo

    with tempfile.TemporaryDirectory() as scratch:
        snapshot = Snapshot(HubRepo(repo, revision, "pin.json"), Path(scratch))
        needed = needed_files(snapshot.names, with_code=False)
        if not has_weights(needed):
            raise ExportproofError(
                f"{repo} has no .safetensors or .bin weights. If it holds ports, start from their "
                "source model, and list them as artifacts with `repo` and `path`."
            )
        folder = Path(scratch) / "files"
        for name in needed:
            if not has_weights([name]):
                snapshot.fetch(name, folder / name)
        return _from_folder(folder, _name(repo.rpartition("/")[2]), repo, snapshot.commit)


def _from_folder(folder: Path, name: str, source: str, commit: str | None) -> Starter:
    from exportproof.sources.inference import best_task
    from exportproof.sources.pretrained import WITH_AUTO_MAP, read_settings

    has_code = any("auto_map" in read_settings(folder, file, dict) for file in WITH_AUTO_MAP)
    return Starter(name, source, best_task(folder), commit, has_code)


def render(starter: Starter) -> str:
    from exportproof.config.schema import DEFAULT_ARTIFACTS, DEFAULT_BACKENDS, GENERATING_ARTIFACTS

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


def _name(text: str) -> str:
    from exportproof.config.resolving import RESERVED

    name = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:60]
    return "model" if not name or name in RESERVED else name


def _relative(path: Path, home: Path) -> str:
    """A path with ./ in front, so that a folder that goes missing is never sought on the Hub."""
    relative = os.path.relpath(path.absolute(), home.resolve())
    return relative if relative.startswith("../") else f"./{relative}"
