"""Run the source with a hand on every tensor that enters or leaves one of its modules."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree
from torch.utils.weak import WeakTensorKeyDictionary

from exportproof.arrays import Array
from exportproof.diagnose.subject import SourceCall


class ModuleCall(NamedTuple):
    module: str  # "" is the model itself
    number: int


class Role(NamedTuple):
    call: ModuleCall
    side: Literal["in", "out"]
    position: int


@dataclass(eq=False)
class TracePoint:
    """One real-valued tensor, which is often one module's output and the next one's input."""

    index: int
    owner: ModuleCall  # whose own code made it
    roles: list[Role] = field(default_factory=list)


# It is shown each point's values, and may return others to go on with.
Visitor = Callable[[TracePoint, Array], Array | None]


class Replay:
    """The first run finds the points. Later runs know them again by their first role."""

    def __init__(self, model: nn.Module, call: SourceCall):
        self.call, self.modules = call, dict(model.named_modules())
        self.points: list[TracePoint] = []
        self._by_role: dict[Role, TracePoint] = {}

    def run(self, visit: Visitor) -> dict[str, Array]:
        run = _Run(self.points, self._by_role, visit)
        with ExitStack() as hooks:
            # torch's fused transformer layers call none of the modules inside them.
            fused = torch.backends.mha.get_fastpath_enabled()
            hooks.callback(torch.backends.mha.set_fastpath_enabled, fused)
            torch.backends.mha.set_fastpath_enabled(False)
            for path, module in self.modules.items():
                if not isinstance(module, torch.jit.ScriptModule):
                    enter = partial(run.enter, path)
                    hooks.enter_context(module.register_forward_pre_hook(enter, with_kwargs=True))
                    hooks.enter_context(module.register_forward_hook(run.leave))
            return self.call()

    def is_leaf(self, path: str) -> bool:
        return all(name == "parametrizations" for name, _ in self.modules[path].named_children())

    def first_input(self, call: ModuleCall) -> TracePoint | None:
        entering = (p for p in self.points for r in p.roles if (r.call, r.side) == (call, "in"))
        return next(entering, None)


class _Run:
    def __init__(self, points: list[TracePoint], by_role: dict[Role, TracePoint], visit: Visitor):
        self.points, self.by_role, self.visit = points, by_role, visit
        self.is_first = not points
        self.calls: Counter[str] = Counter()
        self.stack = [ModuleCall("", 0)]
        # By tensor: its version, which an op in place raises; its point; and its replacement.
        self.seen = WeakTensorKeyDictionary()

    def enter(self, path: str, _: nn.Module, args: Any, kwargs: Any) -> Any:
        call = ModuleCall(path, self.calls[path])
        self.calls[path] += 1
        arguments = self._pass((args, kwargs), call, "in")
        self.stack.append(call)
        return arguments

    def leave(self, _: nn.Module, __: Any, result: Any) -> Any:
        result = self._pass(result, self.stack[-1], "out")
        self.stack.pop()
        return result

    def _pass(self, tree: Any, call: ModuleCall, side: Literal["in", "out"]) -> Any:
        leaves, layout = pytree.tree_flatten(tree)
        passed = [
            self._tensor(leaf, Role(call, side, position)) if _is_real(leaf) else leaf
            for position, leaf in enumerate(leaves)
        ]
        if all(new is old for new, old in zip(passed, leaves, strict=True)):
            return tree
        return pytree.tree_unflatten(passed, layout)

    def _tensor(self, tensor: Tensor, role: Role) -> Tensor:
        version, point, replacement = self.seen.get(tensor, (None, None, None))
        if version == tensor._version:
            if self.is_first:
                point.roles.append(role)
            return tensor if replacement is None else replacement
        if self.is_first:
            self.by_role[role] = TracePoint(len(self.points), self.stack[-1], [role])
            self.points.append(self.by_role[role])
        if (point := self.by_role.get(role)) is None:
            return tensor
        replacement, other = None, self.visit(point, tensor.detach().float().numpy())
        if other is not None and other.size == tensor.numel():
            # With the same strides, as the caller may go on to take a view of it.
            replacement = torch.empty_like(tensor)
            replacement.copy_(torch.from_numpy(np.array(other, np.float32)).reshape(tensor.shape))
        self.seen[tensor] = tensor._version, point, replacement
        return tensor if replacement is None else replacement


def _is_real(leaf: object) -> bool:
    if not isinstance(leaf, Tensor) or isinstance(leaf, nn.Parameter) or leaf.is_nested:
        return False
    return leaf.is_floating_point() and leaf.layout == torch.strided and leaf.numel() > 0
