"""A step's key: a hash of all that decides its result, and of nothing else."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from exportproof.cache.code import CodeDigests
from exportproof.cache.digests import Digests, digest_of
from exportproof.cache.origins import origin
from exportproof.cache.versions import version
from exportproof.plan.steps import Step
from exportproof.records.provenance import Provenance
from exportproof.registry import TASKS


@dataclass(frozen=True)
class Key:
    """The hash, with the parts of it that a step's provenance records."""

    hash: str
    settings: str
    inputs: dict[str, str]
    packages: dict[str, str | None]
    host: str | None


class Keys:
    def __init__(self, digests: Digests, with_code: bool = True):
        """Our own code takes a second to read, and counts only in a store that is kept."""
        self._digests = digests
        self._code = CodeDigests(digests).of if with_code else digest_of
        self._fingerprints: dict[object, object] = {}

    def of(self, step: Step, inputs: Mapping[str, Provenance], host: str) -> Key:
        parts, step = input_parts(step, inputs), with_inferred_task(step, inputs)
        packages = {name: version(name) for name in sorted(step.packages)}
        place = host if step.traits.on_host else None
        spec, code = self._keyable(step.spec), self._code(code_of(step))
        whole = digest_of([step.kind, spec, parts, code, step.entries, packages, place])
        return Key(whole, self.settings(step), parts, packages, place)

    def settings(self, step: Step) -> str:
        """Without what is this host's own, so that two hosts' records can be compared."""
        spec = step.spec.portable() if hasattr(step.spec, "portable") else step.spec
        return digest_of(self._keyable(spec))

    def _keyable(self, value: object) -> object:
        """A spec with the contents of the user's files in place of their paths."""
        if isinstance(value, Path):
            return self._digests.path(value)
        if hasattr(value, "fingerprint"):
            if value not in self._fingerprints:
                self._fingerprints[value] = value.fingerprint(self._digests)
            return self._fingerprints[value]
        if isinstance(value, msgspec.Struct):
            value = msgspec.structs.asdict(value)
        elif dataclasses.is_dataclass(value):
            value = vars(value)
        if isinstance(value, dict):
            return {name: self._keyable(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._keyable(item) for item in value]
        return value


def with_inferred_task(step: Step, inputs: Mapping[str, Provenance]) -> Step:
    roles = (role for role, need in step.inputs.items() if need.facet == "task")
    names = (inputs[role].facets.get("task") for role in roles)
    return step.using(*(TASKS[name] for name in names if name in TASKS))


def code_of(step: Step) -> tuple[str, ...]:
    """The modules and packages of ours that a key covers, with all that they import."""
    own = (f"steps.{step.kind}", *step.traits.workers, *step.code)
    return ("run_module", "engine.__main__", "drivers", *sorted(set(own)))


def input_parts(step: Step, inputs: Mapping[str, Provenance]) -> dict[str, str]:
    return {role: _part(inputs[role], need.facet) for role, need in step.inputs.items()}


def _part(provenance: Provenance, facet: str | None) -> str:
    if facet == "origin":
        return origin(provenance)
    return provenance.facets.get(facet or "", provenance.digest)
