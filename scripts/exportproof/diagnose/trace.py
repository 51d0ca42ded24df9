"""One run of a graph with every value kept, in the same terms for every format."""

import hashlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from exportproof.arrays import Array

Kind = Literal["overflow", "underflow", "lost precision", "different arithmetic"]
WEIGHTED = {"conv", "convtranspose", "conv_transpose", "gemm", "linear", "matmul"}


@dataclass(frozen=True, eq=False)
class Node:
    index: int  # in the order of execution
    name: str
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    scope: tuple[str, ...] | None = None  # the modules that the file puts it in, outermost first

    def __str__(self) -> str:
        return f"{self.name} ({self.op})"


class Values:
    """Arrays by name, on disk: all the values of one run can be many times the model's size."""

    def __init__(self, folder: Path):
        self.folder = folder

    def __setitem__(self, name: str, value: object) -> None:
        """Sequences, strings and types that numpy lacks are not kept."""
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
            np.save(self._file(name), value)

    def __getitem__(self, name: str) -> Array:
        return np.load(self._file(name), mmap_mode="c").view(np.ndarray)

    def __contains__(self, name: str) -> bool:
        return self._file(name).exists()

    def _file(self, name: str) -> Path:
        return self.folder / f"{hashlib.sha256(name.encode()).hexdigest()[:32]}.npy"


class Trace(ABC):
    where: str  # it ran, as in "on MLX"
    stands_in = False  # for the row's own runtime, which does not show its inner values

    def __init__(
        self, nodes: Sequence[Node], inputs: Iterable[str], outputs: Iterable[str], values: Values
    ):
        self.nodes, self.values = nodes, values
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        self.producers = {name: node for node in nodes for name in node.outputs}
        self.consumers: dict[str, list[Node]] = defaultdict(list)
        for node in nodes:
            for name in node.inputs:
                self.consumers[name].append(node)

    @abstractmethod
    def constant(self, name: str) -> Array | None:
        """A weight or another constant, as the file has it. None for any other value."""

    @abstractmethod
    def in_fp32(self, nodes: Sequence[Node], wanted: str) -> Array:
        """Run these nodes again without rounding to FP16, on the kept values of all others."""

    def quirk(self, node: Node) -> tuple[Kind, str] | None:
        """What a model of some hardware does to this node, if that is more than rounding."""
        return None

    def ancestors(self, names: Iterable[str], known: Collection[Node] = ()) -> list[Node]:
        """The nodes that these values depend on, in order, without going through `known`."""
        found: set[Node] = set()
        waiting = list(names)
        while waiting:
            node = self.producers.get(waiting.pop())
            if node is not None and node not in found and node not in known:
                found.add(node)
                waiting += node.inputs
        return sorted(found, key=lambda node: node.index)
