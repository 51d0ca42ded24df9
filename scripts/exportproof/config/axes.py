"""The sizes of dynamic axes, for seeded inputs: from the config, or from a meta.json."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from msgspec.structs import replace

from exportproof.config.artifacts import ResolvedArtifact
from exportproof.config.folders import VARIANTS
from exportproof.config.problems import ConfigError, choose, did_you_mean
from exportproof.fixtures.specs import WorkloadSpec
from exportproof.quantities import QuantityError, whole

T = TypeVar("T")

REMAINING = "*"  # the one dynamic axis of a graph that no other key sizes


@dataclass(frozen=True)
class Axes:
    meta: Mapping[str, float]
    written: Mapping[str, int]  # a key that starts with "graph/" holds for that graph alone
    graphs: Mapping[str, str]  # by artifact: the graph that it is a variant of, or itself

    def of(self, artifact: str) -> dict[str, int]:
        """A whole number in meta.json is the size of the axis of that name, unless `*` says."""
        written = self._scoped(self.written, artifact)
        if REMAINING in written:
            return written
        return {name: int(v) for name, v in self.meta.items() if v > 0 and v % 1 == 0} | written

    def workloads_of(
        self, artifact: str, workloads: Mapping[str, WorkloadSpec]
    ) -> dict[str, WorkloadSpec]:
        return {n: replace(w, axes=self._scoped(w.axes, artifact)) for n, w in workloads.items()}

    def _scoped(self, written: Mapping[str, int], artifact: str) -> dict[str, int]:
        sizes = {k: size for k, size in written.items() if k.partition("/")[0] not in self.graphs}
        sizes |= {key: size for key, size in written.items() if "/" not in key}
        for scope in (f"{self.graphs.get(artifact)}/", f"{artifact}/"):
            sizes |= {k.removeprefix(scope): v for k, v in written.items() if k.startswith(scope)}
        return sizes


def graphs_of(artifacts: Sequence[ResolvedArtifact]) -> dict[str, str]:
    """`ssl_quant` is a variant of `ssl`, and so is any artifact that has `ssl` as its reference
    and another precision."""
    precisions = {artifact.name: artifact.precision for artifact in artifacts}
    graphs = {}
    for artifact in artifacts:
        base, _, suffix = artifact.name.rpartition("_")
        if base in precisions and suffix.lower() in VARIANTS:
            graphs[artifact.name] = base
        elif artifact.sibling and precisions.get(artifact.sibling) != artifact.precision:
            graphs[artifact.name] = artifact.sibling
        else:
            graphs[artifact.name] = artifact.name
    return graphs


def resolve_sizes(
    key: str, written: Mapping[str, int | str], meta: Mapping[str, float], graphs: Mapping[str, str]
) -> dict[str, int]:
    for name in written:
        if name.endswith(f"/{REMAINING}"):
            choose(key, name[:-2], graphs, "an artifact of this model")
    return {name: from_meta(f"{key}.{name}", size, meta, whole) for name, size in written.items()}


def from_meta(
    key: str,
    written: float | str,
    meta: Mapping[str, float],
    evaluate: Callable[[str, Mapping[str, float]], T],
) -> T:
    try:
        return evaluate(str(written), meta)
    except QuantityError as error:
        problem = f'is "{written}", which {error}'
        if error.unknown and meta:
            problem += f", and meta.json has no such number. {did_you_mean(error.unknown, meta)}"
        elif error.unknown:
            problem += ", and no meta.json beside the graphs gives it. Write the number itself."
        raise ConfigError(key, problem if error.unknown else f"{problem}.") from None
