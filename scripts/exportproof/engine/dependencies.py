"""What a step was seen to use, as its record has it, and whether that is still so.

A record names a file from a folder that moves with the project. For a file in no such folder it
has only a digest of the path, and the store keeps the path itself.
"""

import dataclasses
import functools
import json
import os
import site
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

from exportproof.cache import searches
from exportproof.cache.code import CodeDigests
from exportproof.cache.digests import Digests, digest_of
from exportproof.cache.sightings import Seen
from exportproof.plan.steps import Plan, Step
from exportproof.records.provenance import Provenance, Search

OUTSIDE, SITE = "outside", "site"


class Dependencies:
    def __init__(self, plan: Plan, digests: Digests):
        self._project, self._digests = plan.project.resolve(), digests
        self._paths = plan.results / ".store" / OUTSIDE
        self._code = CodeDigests(digests)
        self._provider = functools.cache(self._find_provider)

    def record(self, seen: Seen, step: Step) -> tuple[dict[str, str | None], tuple[Search, ...]]:
        """A provenance's `watched` and `searched`."""
        watched = {self._label(Path(f), step): self._digests.path(Path(f)) for f in seen.files}
        searched = {
            dataclasses.replace(search, place=self._label(Path(search.place), step))
            for search in seen.searches
            # The search of the whole environment, below, stands for this one.
            if search.kind != "modules" or Path(search.place) not in _import_path()
        }
        if seen.imports:
            names = " ".join(sorted(set(seen.imports)))
            searched.add(Search("environment", SITE, names, self._environment(names)))
        if names := " ".join(sorted(set(seen.ours))):  # such as a built-in task, to subclass it
            searched.add(Search("code", SITE, names, self._code.of((), tuple(names.split()))))
        if labels := [*watched, *(search.place for search in searched)]:
            reach = OUTSIDE if any(name.startswith(f"{OUTSIDE}/") for name in labels) else ""
            searched.add(Search("layout", "project", reach, self._layout(step, reach)))
        return dict(sorted(watched.items())), tuple(sorted(searched, key=repr))

    def hold(self, done: Provenance, step: Step, with_environment: bool = True) -> bool:
        return all(
            self._holds(search, step)
            for search in done.dependencies()
            if with_environment or search.place.partition("/")[0] != SITE
        )

    def _holds(self, search: Search, step: Step) -> bool:
        if search.kind == "environment":
            return self._environment(search.what) == search.found
        if search.kind == "code":
            return self._code.of((), tuple(search.what.split())) == search.found
        if search.kind == "layout":
            return self._layout(step, search.what) == search.found
        places = self._locate(search.place, step)
        answers = {searches.again(search, place, self._digests) for place in places}
        return bool(places) and answers - {None} == {search.found} - {None}

    def _anchors(self, step: Step) -> dict[str, Path]:
        return {**step.anchors, "project": self._project, SITE: Path(sysconfig.get_path("purelib"))}

    def _label(self, path: Path, step: Step) -> str:
        inside = {n: f for n, f in self._anchors(step).items() if path.is_relative_to(f)}
        if inside:
            name = max(inside, key=lambda name: len(inside[name].parts))
            return f"{name}/{path.relative_to(inside[name]).as_posix()}"
        absolute = _from_home(path)
        name = digest_of(absolute)[:16]
        self._paths.mkdir(exist_ok=True)
        draft = self._paths / f"{name}.{os.getpid()}"
        draft.write_text(json.dumps([absolute, os.path.relpath(path, self._project)]))
        draft.replace(self._paths / name)
        return f"{OUTSIDE}/{name}"

    def _locate(self, label: str, step: Step) -> set[Path]:
        """A file outside a project that has moved may have moved with it, or stayed."""
        anchor, _, rest = label.partition("/")
        if anchor == OUTSIDE:
            with suppress(OSError, ValueError):
                absolute, relative = json.loads((self._paths / rest).read_text())
                return {
                    Path(absolute).expanduser(),
                    Path(os.path.normpath(self._project / relative)),
                }
        anchors = self._anchors(step)
        return {anchors[anchor] / rest} if anchor in anchors else set()

    def _layout(self, step: Step, reach: str) -> str:
        """Where the user's code lies. The same code elsewhere finds other files around it."""
        return digest_of(
            {
                name: self._position(folder)
                if reach or folder.is_relative_to(self._project)
                else ""
                for name, folder in step.anchors.items()
                if name != "results"
            }
        )

    def _environment(self, names: str) -> str:
        return digest_of([self._provider(name) for name in names.split()])

    def _find_provider(self, name: str) -> list[str]:
        """Where a fresh interpreter can find a top-level module, but for the standard library."""
        found = [self._position(f) for f in _import_path() if searches.answer("modules", f, name)]
        for finder in sys.meta_path:
            if "editable" in finder.__module__ and (spec := finder.find_spec(name, None)):
                found.append(self._position(Path(spec.origin or "")))
        return found

    def _position(self, path: Path) -> str:
        if path.name in ("site-packages", "dist-packages"):
            return SITE
        inside = path.is_relative_to(self._project)
        return path.relative_to(self._project).as_posix() if inside else _from_home(path)


def _import_path() -> list[Path]:
    """That of a job. This process's own has more in it, such as Snakemake's additions."""
    named = os.environ.get("PYTHONPATH", "")
    return [Path(entry).resolve() for entry in named.split(os.pathsep) if named] + _sites()


@functools.cache
def _sites() -> list[Path]:
    users = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    found = []
    for folder in map(Path, (*users, *site.getsitepackages())):
        files = sorted(folder.glob("*.pth"))
        lines = (line for file in files for line in file.read_text(errors="replace").splitlines())
        added = (line for line in lines if line.strip() and not line.startswith(("#", "import")))
        found += [folder.resolve(), *((folder / line.rstrip()).resolve() for line in added)]
    return list(dict.fromkeys(found))


def _from_home(path: Path) -> str:
    return f"~/{path.relative_to(Path.home())}" if path.is_relative_to(Path.home()) else str(path)
