"""Do once, in the tests' process, what every step that is forked from it would do again."""

import copy
import functools
import importlib
import tempfile
import warnings

from exportproof.cache.code import CodeDigests
from exportproof.cache.digests import Digests
from exportproof.report.figures import Bar, LatencyFigure

EVERY_RUN = ("torch", "onnx", "wrapt", "exportproof.report.writing")
_scratch = tempfile.TemporaryDirectory()


def warm_up(plan):
    steps = (f"exportproof.steps.{step.kind}" for step in plan.steps)
    modules = (*EVERY_RUN, *steps, *(name for step in plan.steps for name in step.preload))
    for name in modules:
        importlib.import_module(name)
    _read_our_imports()
    _warm_reports()
    if "onnxscript.optimizer" in modules:
        _warm_onnx_exporter()


@functools.cache
def _read_our_imports():
    """Each new store would parse the package again. What is remembered is named by content."""
    remembered, known = Digests.remembered, {}

    def shared(digests, name, compute):
        if not name.startswith("imports:"):
            return remembered(digests, name, compute)
        if name not in known:
            known[name] = compute()
        return remembered(digests, name, lambda: known[name])

    Digests.remembered = shared
    CodeDigests(Digests()).of(("judge", "records", "report", "tasks"))


@functools.cache
def _warm_reports():
    """Templates are compiled, and matplotlib's writers imported, when they are first used."""
    import jinja2

    from exportproof.report.drawing import draw

    draw(LatencyFigure("a", (Bar("b", "c", 1.0, (0.5, 1.5), 2.0, False),)))
    compiled = jinja2.FileSystemBytecodeCache(_scratch.name)
    jinja2.Environment.__init__ = functools.partialmethod(
        jinja2.Environment.__init__, bytecode_cache=compiled
    )


@functools.cache
def _warm_onnx_exporter():
    """Each export lists ONNX's functions for torch's ops, by compiling their source again."""
    import torch
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    built = functools.cache(ONNXRegistry.from_torchlib)

    def from_torchlib(*arguments, **keywords):
        registry = copy.copy(built(*arguments, **keywords))  # an export may add to its own
        registry.functions = {op: list(found) for op, found in registry.functions.items()}
        return registry

    ONNXRegistry.from_torchlib = staticmethod(from_torchlib)
    model, axes = torch.nn.Linear(2, 2).eval(), ({0: torch.export.Dim.AUTO},)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (torch.ones(2, 2),), dynamic_shapes=axes, verbose=False)
