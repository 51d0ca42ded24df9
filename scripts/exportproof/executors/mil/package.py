"""Reads a saved .mlpackage back into a MIL program."""

from pathlib import Path
from typing import Any

from coremltools import proto
from coremltools.converters.mil.frontend.milproto.load import load_mil_proto
from coremltools.converters.mil.mil import Program

from exportproof.errors import ExportproofError, UnavailableError, describe
from exportproof.executors.mil.plan import is_implemented, refuse
from exportproof.formats.coreml.classifier import classifier_of
from exportproof.formats.coreml.package import Package, damaged, operations, read
from exportproof.records.artifacts import Classifier

_ONLY_PROGRAMS = (
    'the emulator runs only ML Program packages. Convert with convert_to="mlprogram", or use the '
    "coreml backend on a Mac."
)


def read_package(path: Path) -> tuple[Program, Any]:
    """The program, and the description of its inputs and outputs."""
    if path.suffix == ".mlmodelc":
        raise UnavailableError(
            f"{path.name} is a compiled model, which only Core ML itself can read. Give the "
            ".mlpackage that it was compiled from, or run it with the coreml backend on a Mac."
        )
    if path.is_file():
        raise UnavailableError(
            f"{path.name} is a single file, as NeuralNetwork models are, and {_ONLY_PROGRAMS}"
        )
    package = read(path)
    if (kind := package.spec.WhichOneof("Type")) != "mlProgram":
        raise UnavailableError(f"{path.name} is a model of the type {kind}, and {_ONLY_PROGRAMS}")
    if not package.block.outputs:
        raise damaged(path, f"it has no function {package.entry}")
    if classifier := classifier_of(package, path):
        _give_scores(package, classifier)
    # coremltools stops at the first op that it does not know; we want to name them all.
    refuse(op.type for op in operations(package.block) if not is_implemented(op.type))

    entry = proto.MIL_pb2.Program(version=package.spec.mlProgram.version)
    function = package.spec.mlProgram.functions[package.entry]
    entry.functions["main"].ParseFromString(function.SerializeToString())
    weights = package.spec_path.parent / "weights"
    try:
        program = load_mil_proto(entry, package.spec.specificationVersion, str(weights))
    except NotImplementedError as error:
        raise UnavailableError(_unreadable(path, error)) from error
    except RuntimeError as error:
        raise damaged(path, f"its weights cannot be read ({describe(error)})") from error
    except (ValueError, TypeError, LookupError, AssertionError) as error:
        raise ExportproofError(_unreadable(path, error)) from error
    return program, package.description


def _give_scores(package: Package, classifier: Classifier) -> None:
    """In memory, put a plain tensor in the place of the top label and the dictionary.

    `classify` computes nothing: its dictionary holds the scores, and its label is their argmax.
    """
    block, outputs = package.block, package.description.output
    function = package.spec.mlProgram.functions[package.entry]
    values = [*function.inputs, *(value for op in block.operations for value in op.outputs)]
    op = next(op for op in block.operations if op.type == "classify")
    (scores,) = (v for v in values if v.name == op.inputs["probabilities"].arguments[0].name)
    op.type = "identity"
    op.inputs.clear()
    op.inputs["x"].arguments.add(name=scores.name)
    del op.outputs[0]
    op.outputs[0].type.CopyFrom(scores.type)
    op.attributes["name"].immediateValue.tensor.strings.values[:] = [classifier.scores]
    block.outputs.remove(classifier.top)
    del outputs[[feature.name for feature in outputs].index(classifier.top)]
    next(f for f in outputs if f.name == classifier.scores).type.multiArrayType.SetInParent()


def _unreadable(path: Path, error: Exception) -> str:
    return (
        f"coremltools cannot read {path.name} back ({describe(error)}). Export or download it "
        "again, or try it with the coreml backend on a Mac."
    )
