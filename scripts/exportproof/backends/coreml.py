"""Apple's own Core ML runtime: compile, load and run a model, and read its compute plan."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import coremltools as ct
import numpy as np
from coremltools.models import compute_device, utils
from coremltools.models.compute_plan import MLComputePlan
from PIL import Image

from exportproof.arrays import Array, Arrays
from exportproof.backends.coreml_cache import compiled
from exportproof.backends.protocol import Session
from exportproof.errors import ExportproofError, UnavailableError, describe
from exportproof.formats.coreml.classifier import classifier_of
from exportproof.formats.coreml.compiled import compiled_states
from exportproof.formats.coreml.package import Package, operations, read
from exportproof.formats.coreml.shapes import feature_input
from exportproof.records.artifacts import Classifier
from exportproof.records.runs import BackendOptions, Placement, Port

_UNITS = {
    "cpu": ct.ComputeUnit.CPU_ONLY,
    "cpu_and_gpu": ct.ComputeUnit.CPU_AND_GPU,
    "cpu_and_ne": ct.ComputeUnit.CPU_AND_NE,
    "all": ct.ComputeUnit.ALL,
}
_DEVICES = {
    compute_device.MLCPUComputeDevice: "CPU",
    compute_device.MLGPUComputeDevice: "GPU",
    compute_device.MLNeuralEngineComputeDevice: "Neural Engine",
}
_ACCELERATORS = {"cpu_and_gpu": "GPU", "cpu_and_ne": "Neural Engine"}
_MACOS_FOR_SPECIFICATION = {6: 12, 7: 13, 8: 14, 9: 15, 10: 26}
_MACOS_FOR_PLANS = (14, 4)
_FED: list[Array] = []
_MOST_KEPT = 16  # arrays, beyond which those that Core ML has let go of are freed


class CoreMLSession(Session):
    """`MLModel` is of no use here: it compiles and loads in one step, and only warns on failure."""

    def __init__(self, port: Port, options: BackendOptions) -> None:
        self._units = options["compute_units"]
        if self._units == "cpu_and_ne":
            _require_macos(13, "compute_units: cpu_and_ne")
        path = Path(port.path)
        self._scalars: set[str] = set()
        self._images: dict[str, str | None] = {}
        self._classifier: Classifier | None = None
        if path.suffix == ".mlmodelc":
            self._states = [state.name for state in compiled_states(path)]
        else:
            package = read(path)
            self._states = [feature.name for feature in package.description.state]
            self._scalars, version = _scalar_outputs(package), package.spec.specificationVersion
            images = (f for f in package.description.input if f.type.HasField("imageType"))
            self._images = {feature.name: feature_input(feature).image for feature in images}
            self._classifier = classifier_of(package, path)
            _require_macos(_MACOS_FOR_SPECIFICATION.get(version, 0), path.name)
        self._compiled, self.compile_seconds = compiled(path, port.digest)
        self._model = ct.models.CompiledMLModel(str(self._compiled), _UNITS[self._units])
        self.reset()

    def reset(self) -> None:
        self._state: Any = self._model.make_state() if self._states else None

    def state(self) -> Arrays:
        return {name: np.array(self._state.read_state(name)) for name in self._states}

    def bind(self, inputs: Arrays) -> Callable[[], Any]:
        feed = {
            name: _picture(array, colours)
            if (colours := self._images.get(name))
            else _multi_array(name, array)
            for name, array in inputs.items()
        }
        _keep(feed.values())
        return lambda: self._model.predict(feed, self._state)

    def read(self, result: Any) -> dict[str, Array]:
        # Copies, as the arrays are views of Core ML's buffers.
        outputs = {
            name: np.array(value.squeeze() if name in self._scalars else value)
            for name, value in result.items()
            if isinstance(value, np.ndarray)
        }
        if self._classifier:
            outputs[self._classifier.scores] = _scores(result, self._classifier)
        return outputs

    def placement(self) -> Placement:
        label = f"Core ML ({self._units})"
        details = {"compute_units": self._units, "coremltools": ct.__version__}
        details["macOS"] = ".".join(map(str, utils._macos_version()))
        try:
            nodes = self._planned_ops()
        except Exception as error:
            # The model has run, so the want of a forecast is no error of the row.
            cause = describe(error).replace(str(self._compiled), "the compiled model")
            return Placement(label, "not verified", details=details | {"compute plan": cause})

        shares = [f"{count / nodes.total():.0%} {device}" for device, count in nodes.most_common()]
        warnings = []
        if (wanted := _ACCELERATORS.get(self._units)) and not nodes[wanted]:
            warnings.append(
                f"Core ML plans none of the {nodes.total()} ops for the {wanted}, so this row "
                f"shows nothing about the {wanted}."
            )
        return Placement(
            device=f"{label}: {', '.join(shares)}",
            evidence="planned",
            nodes=dict(sorted(nodes.items())),
            details=details,
            warnings=tuple(warnings),
        )

    def _planned_ops(self) -> Counter[str]:
        if utils._macos_version() < _MACOS_FOR_PLANS:
            raise UnavailableError("It needs macOS 14.4 or later.")
        plan = MLComputePlan.load_from_path(str(self._compiled), _UNITS[self._units])
        # Constants are planned for no device.
        nodes = Counter(_device(usage) for usage in _usages(plan) if usage is not None)
        if not nodes:
            raise UnavailableError("It names no device for any op.")
        return nodes


def load(port: Port, options: BackendOptions) -> CoreMLSession:
    if not utils._macos_version():
        raise UnavailableError(
            "Core ML runs on macOS only. Run the same config on a Mac to fill in this row."
        )
    return CoreMLSession(port, options)


def _scalar_outputs(package: Package) -> set[str]:
    """Core ML has no 0-d array, so it returns these as [1]."""
    values = (value for operation in package.block.operations for value in operation.outputs)
    return {v.name for v in values if v.type.tensorType.rank == 0} & set(package.block.outputs)


def _require_macos(major: int, what: str) -> None:
    if (found := utils._macos_version()) < (major,):
        raise UnavailableError(
            f"{what} needs macOS {major} or later, and this is {'.'.join(map(str, found))}."
        )


def _keep(feed: Iterable[object]) -> None:
    """Core ML lets go of an input about a second after the call, on a thread of its own.

    Were that the last reference, coremltools 9.0 would free the array without the GIL, and crash
    (its pull requests 2827 and 2829). So ours outlive every session.
    """
    _FED.extend(array for array in feed if isinstance(array, np.ndarray))
    if len(_FED) > _MOST_KEPT:
        # The list and this call have two references. Any other can be Core ML's.
        _FED[:] = [_FED[at] for at in range(len(_FED)) if sys.getrefcount(_FED[at]) > 2]


def _multi_array(name: str, array: Array) -> Array:
    """A writeable copy, of a type that `predict` takes as it is: it would convert when timed."""
    if array.dtype.kind == "f":
        dtype = np.promote_types(array.dtype, np.float32)
    else:
        dtype = np.dtype(np.int8 if array.dtype == np.int8 else np.int32)
    converted = np.array(array, dtype, order="C", ndmin=1)
    if dtype.kind == "i" and (converted != array).any():
        raise ExportproofError(f"The input {name} has values beyond int32, Core ML's limit.")
    return converted


def _picture(array: Array, colours: str) -> Image.Image:
    """`predict` takes a colour picture as RGB, and hands a BGR model its channels reversed."""
    if colours.startswith("GRAYSCALE"):
        return Image.fromarray(array[0, 0].astype(np.float32 if "16" in colours else np.uint8))
    channels = array[0, ::-1] if colours == "BGR" else array[0]
    return Image.fromarray(np.ascontiguousarray(channels.transpose(1, 2, 0), np.uint8))


def _scores(result: Any, classifier: Classifier) -> Array:
    """The dictionary as one row, once the top label is known to follow from it."""
    top, by_label = result[classifier.top], result[classifier.scores]
    if missing := [label for label in (top, *classifier.labels) if label not in by_label]:
        raise ExportproofError(f'"{classifier.scores}" has no score for the label "{missing[0]}".')
    best = max(by_label, key=by_label.get)
    # Of classes that share a label, the dictionary keeps one score, which need not be the higher.
    if by_label[top] < by_label[best] and classifier.labels.count(top) == 1:
        raise ExportproofError(
            f'"{classifier.top}" is "{top}", but the model\'s own scores put "{best}" first.'
        )
    return np.array([[by_label[label] for label in classifier.labels]], np.float32)


def _usages(plan: MLComputePlan) -> Iterator[Any]:
    structure = plan.model_structure
    if structure.program is not None:
        ops = operations(structure.program.functions["main"].block)
        yield from map(plan.get_compute_device_usage_for_mlprogram_operation, ops)
    elif structure.neuralnetwork is not None:
        layers = structure.neuralnetwork.layers
        yield from map(plan.get_compute_device_usage_for_neuralnetwork_layer, layers)


def _device(usage: Any) -> str:
    device = usage.preferred_compute_device
    return next((name for kind, name in _DEVICES.items() if isinstance(device, kind)), "other")
