"""From a request to a plan, by way of the config that the user would have written."""

import dataclasses
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from msgspec.structs import replace
from pydantic import ValidationError

from exportproof.cache.digests import files_under
from exportproof.cases.case import Case
from exportproof.cases.embedded import Media
from exportproof.cases.entries import plain_key
from exportproof.cases.reading import iter_cases
from exportproof.cases.selection import EVERYTHING
from exportproof.checking.request import Port, Request
from exportproof.config import drafting
from exportproof.config.artifacts import ITSELF, holds_only_weights
from exportproof.config.generation import generates
from exportproof.config.paths import is_code, is_hub_id
from exportproof.config.problems import ConfigError, explain
from exportproof.config.resolving import Resolved, resolve
from exportproof.config.schema import DEFAULT_BACKENDS, Config
from exportproof.errors import ExportproofError
from exportproof.exporting.ready_made import copy_file
from exportproof.parts import ANY_TASK, CHECKPOINT
from exportproof.plan.expansion import expand
from exportproof.plan.steps import Plan
from exportproof.registry import RUNTIMES, TASKS, format_of
from exportproof.sources.inference import LEFT_UNCHECKED, best_task
from exportproof.sources.selection import has_weights, needed_files
from exportproof.sources.specs import CheckpointFolder, HubRepo

OF_THE_RUN = ("backends", "timeout")
OF_THE_SOURCE = ("source", "revision", "subfolder", "trust_remote_code")


class Draft:
    def __init__(self, request: Request, folder: Path):
        self.request, self.folder = request, folder
        self.notes: list[str] = []  # what was chosen for the user
        self._name = drafting.model_name(request.name.removesuffix(Path(request.name).suffix))
        self._model = {key: value for key, value in request.keys.items() if value is not None}
        self._run = {key: self._model.pop(key) for key in OF_THE_RUN if key in self._model}
        self._settings = self._fetch_settings()
        self._ports = list(request.ports)
        self._leading: list[Port] = []  # graphs that were given in the source's place
        source = request.source
        if source and (drafting.is_graph(source) or not self._ports):
            self._leading = list(self._graphs_at(source))
        if source and not self._leading:
            self._model["source"] = source
        if not (self._ports or self._leading):
            raise ExportproofError("Name a port to check, such as model.onnx, after its source.")

    def plan_for_checkpoint(self) -> Plan | None:
        """One whose first step fetches the checkpoint, whose files tell the task."""
        if "source" not in self._model or is_code(self._model["source"]):
            return None
        model = {key: self._model[key] for key in OF_THE_SOURCE if key in self._model}
        return self._plan(self._resolved(model, self._run | {"backends": DEFAULT_BACKENDS}))

    def choose_task(self, checkpoint: Path | None) -> None:
        folder = checkpoint / "files" if checkpoint else self._settings
        if folder and "task" not in self._model:
            self._set_task(best_task(folder))

    def plan(self) -> Plan:
        model = self._model | {"artifacts": self._artifacts()}
        if isinstance(gates := model.get("gates", {}), dict):  # a quick export makes its names up
            model["gates"] = {"output_names": False} | gates
        formats = {format_of(entry.get("path", "")) for entry in model["artifacts"].values()}
        # The source against itself would cost another start of torch, and show nothing.
        backends = [
            name
            for name in DEFAULT_BACKENDS
            if CHECKPOINT not in RUNTIMES[name].formats or any(map(holds_only_weights, formats))
        ]
        run = {"backends": backends} | self._run
        self._read_files(model, self._resolved(model, run))
        return self._plan(self._resolved(model, run))

    def _set_task(self, task: str) -> None:
        """Tensors go to the model as they are, and one in memory cannot be made to generate."""
        first = _first_case(self._model.get("cases"))
        if task == ANY_TASK:
            self.notes.append(f"No other task than {task} is known to fit, so {LEFT_UNCHECKED}.")
        elif TASKS[task].cases != TASKS[ANY_TASK].cases and first and first.tensors:
            task = ANY_TASK
        elif (
            task == "ranking" and first and not (self._model.get("columns") or _has_passages(first))
        ):
            task = "text-classification"  # one score for one text, as a reward model gives
        elif self._settings and (generates(task) or task == "embedding"):
            self.notes.append(
                f"A module in memory is checked as bare tensors. To check it as {task}, save it "
                "with its tokenizer, and give that folder as the source."
            )
            task = ANY_TASK
        self._model["task"] = task

    def _artifacts(self) -> dict[str, dict[str, Any]]:
        artifacts: dict[str, dict[str, Any]] = {}
        for port in [*self._leading, *(p for given in self._ports for p in self._found(given))]:
            artifacts[drafting.artifact_name(port.name, [ITSELF, *artifacts])] = dict(port.keys)
        if "source" in self._model or "reference" in self._model:
            return artifacts
        first = next(iter(artifacts))
        is_reference = len(self._leading) == 1 and bool(self._ports)
        for name, entry in artifacts.items():
            entry.setdefault("reference", first if is_reference and name != first else ITSELF)
        if is_reference:
            self.notes.append(f"There is no source: the other ports were compared with {first}.")
        return artifacts

    def _found(self, port: Port) -> list[Port]:
        """A path may be a file on the Hub, or a folder of graphs."""
        path = port.keys.get("path")
        if path is None or "repo" in port.keys:
            return [port]
        if in_repo := drafting.on_hub(path):
            return [Port(port.name, port.keys | {"repo": in_repo[0], "path": in_repo[1]})]
        if format_of(path) or generates(self._model.get("task")) or not Path(path).is_dir():
            return [port]
        return [Port(p.name, port.keys | p.keys) for p in self._graphs_at(path)] or [port]

    def _graphs_at(self, written: str) -> Iterator[Port]:
        """Nothing for a checkpoint."""
        path, keys = Path(written).expanduser(), {}
        if drafting.is_graph(written):
            repo, file = drafting.on_hub(written) or (None, written)
            graphs, keys = [file], {"repo": repo} if repo else {}
        elif path.is_dir():
            is_source = written == self.request.source and has_weights(
                CheckpointFolder(path).needed()
            )
            found = [] if is_source else drafting.graphs_among(p.name for p in path.iterdir())
            graphs = [str(path / name) for name in found]
        elif is_hub_id(written) and not is_code(written) and not path.exists():
            names = self._snapshot(written, self._model.get("revision")).names
            is_source = has_weights(needed_files(names, with_code=False))
            graphs = [] if is_source else drafting.graphs_of_repo(written, names)
            keys = {"repo": written}
        else:
            graphs = []
        if keys and graphs and "revision" in self._model:
            keys["revision"] = self._model.pop("revision")
        return (Port(PurePosixPath(graph).stem, keys | {"path": graph}) for graph in graphs)

    def _read_files(self, model: dict[str, Any], resolved: Resolved) -> None:
        """Add what a config would have to say of the files: their precisions, and their sizes."""
        (found,) = resolved.models
        signatures = []
        for artifact in found.artifacts:
            if seen := artifact.export and drafting.inspected(artifact.export):
                signatures.append(seen.inputs)
                entry = model["artifacts"][artifact.name]
                if artifact.export and artifact.export.file:  # or a precision would pick another
                    entry["path"] = str(artifact.export.file)
                if (
                    seen.precision
                    and entry.setdefault("precision", seen.precision) == seen.precision
                ):
                    self.notes.append(f"{artifact.name} holds {seen.precision}, and is judged so.")
        is_seeded = found.cases is None and not any(a.stored for a in found.artifacts)
        is_bare = found.checkpoint is None or (found.spec.builder and not self._settings)
        known = {**found.axes.meta, **found.axes.written}
        is_open = is_seeded and is_bare and found.spec.task == ANY_TASK and "*" not in known
        if is_open and (sizes := drafting.usual_sizes(signatures, known)):
            model["axes"] = sizes | model.get("axes", {})
            listed = ", ".join(f"{name} = {size}" for name, size in sizes.items())
            self.notes.append(f"Dynamic axes got the sizes {listed}. Give cases to choose.")

    def _resolved(self, model: dict[str, Any], run: dict[str, Any]) -> Resolved:
        settings = {"models": {self._name: model}, "benchmark": False, **run}
        try:
            return resolve(Config.model_validate(settings), Path.cwd())
        except ValidationError as error:
            problems = explain(error, settings)
        except ConfigError as error:
            problems = [str(error)]
        text = "\n".join(problem.removeprefix(f"models.{self._name}.") for problem in problems)
        raise ExportproofError(text.replace(" Paths are relative to the config file.", ""))

    def _plan(self, resolved: Resolved) -> Plan:
        (model,) = resolved.models
        if self._settings and model.checkpoint:
            checkpoint = replace(model.checkpoint, folder=CheckpointFolder(self._settings))
            model = dataclasses.replace(model, checkpoint=checkpoint)
        resolved = dataclasses.replace(resolved, project=self.folder, models=[model])
        return expand(resolved, self.folder / "results")

    def _fetch_settings(self) -> Path | None:
        """Put the tokenizer or processor of a transformers model in memory beside its config."""
        if self.request.settings is None:
            return None
        folder, origin = Path(self.request.settings), self.request.origin

        def wanted(names: list[str]) -> list[str]:
            needed = needed_files(names, with_code=False)
            return [n for n in needed if not has_weights([n]) and not (folder / n).exists()]

        if origin and Path(origin).is_dir():
            for name in wanted(files_under(Path(origin))):
                copy_file(Path(origin, name), folder / name)
        elif origin and is_hub_id(origin):
            try:
                snapshot = self._snapshot(origin, None)
                for name in wanted(snapshot.names):
                    snapshot.fetch(name, folder / name)
            except ExportproofError as error:
                self.notes.append(f"The module's tokenizer or processor was not found: {error}")
        return folder

    def _snapshot(self, repo: str, revision: str | None) -> Any:
        from exportproof.sources.hub import Snapshot

        return Snapshot(HubRepo(repo, revision, "pin.json"), self.folder)


def _first_case(cases: str | None) -> Case | None:
    with suppress(ExportproofError):  # the config's own check says it better
        if cases:
            return next(
                iter_cases(Path(cases).expanduser(), EVERYTHING, Media(unpacks=False)), None
            )
    return None


def _has_passages(case: Case) -> bool:
    return any(plain_key(key) in ("text_pair", "passages") for key in case.fields)
