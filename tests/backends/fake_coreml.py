"""A stand-in for coremltools' native library, which exists only on a Mac.

coremltools' own Python runs on top of it, unchanged. It holds callers to the rules in that
library's source and in Apple's documentation, and computes with our emulator. So it tests our
side of each call, and shows nothing about Core ML's arithmetic.
"""

import shutil
import sys
import tempfile
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from coremltools.models import _compiled_model, compute_device, compute_plan, utils
from PIL import Image

from exportproof.executors.mil import MilExecutor
from exportproof.formats.coreml.classifier import classifier_of
from exportproof.formats.coreml.package import read

CPU, GPU, NEURAL_ENGINE = (
    object.__new__(kind)
    for kind in (
        compute_device.MLCPUComputeDevice,
        compute_device.MLGPUComputeDevice,
        compute_device.MLNeuralEngineComputeDevice,
    )
)
ACCELERATORS = {"CPU_ONLY": CPU, "CPU_AND_GPU": GPU, "CPU_AND_NE": NEURAL_ENGINE, "ALL": GPU}
PACKAGE = "source.mlpackage"  # where a "compiled" model keeps the package that it came from
MODES = {"RGB": "RGB", "BGR": "RGB", "GRAYSCALE": "L", "GRAYSCALE_FLOAT16": "F"}


def as_tensor(picture, declared):
    """The library fills a pixel buffer by the picture's mode, and Core ML orders its channels."""
    if not isinstance(picture, Image.Image) or picture.mode != MODES[declared.image]:
        raise RuntimeError(f"{declared.name} must be an image of the mode {MODES[declared.image]}")
    bands = dict(zip(picture.getbands(), map(np.asarray, picture.split()), strict=True))
    order = declared.image if picture.mode == "RGB" else picture.mode
    return np.array([[bands[band] for band in order]], declared.dtype)


def install(monkeypatch, scratch, version=(15, 1), accelerated=("linear",), top=max):
    """Returns the log of what was asked of the library."""
    log = SimpleNamespace(compiled=0, loaded=[], paths=set(), planned=[], held=[])
    monkeypatch.setenv("HOME", str(scratch))

    def let_go():
        """As Core ML does a little after each call, on a thread that lacks the GIL."""
        arrays = list(map(weakref.ref, log.held))
        log.held.clear()
        assert all(array() is not None for array in arrays), "An input was freed without the GIL"

    log.let_go = let_go

    def source_of(path):
        if not path.endswith(".mlmodelc"):
            raise RuntimeError(f"Unable to load model: {path}. Compile the model first.")
        refuse_links(path)
        return Path(path, PACKAGE)

    def refuse_links(path):
        if any(file.is_symlink() for file in Path(path).rglob("*")):
            raise RuntimeError("Could not open weights/weight.bin")

    class Proxy:
        def __init__(self, path, units, function_name, hints, asset):
            self.package = source_of(path)
            self.executor = MilExecutor.load(str(self.package))
            log.loaded.append(units)
            log.paths.add(path)  # Core ML never frees its cache for any of these

        def newState(self):
            arrays = {name: np.zeros_like(old) for name, old in self.executor.state().items()}
            return SimpleNamespace(arrays=arrays, read_state=arrays.__getitem__)

        def predict(self, data, state):
            if self.executor.state() and state is None:
                raise RuntimeError("A stateful model needs an MLState")
            if not self.package.exists():
                raise RuntimeError("The compiled model was deleted while it was loaded")
            images = {i.name: i for i in self.executor.interface.signature if i.image}
            let_go()
            for array in (data[name] for name in data.keys() - images.keys()):
                log.held.append(array)
                if array.dtype not in (np.int32, np.float32, np.float64):
                    raise RuntimeError(f"Unsupported array type: {array.dtype}")
                if not array.flags.writeable or min(array.strides, default=-1) < 0:
                    raise ValueError("The array must be writeable, with forward strides")
            data = data | {name: as_tensor(data[name], images[name]) for name in images}
            halves = (i.name for i in self.executor.interface.signature if i.dtype == "float16")
            data |= {name: data[name].astype(np.float16) for name in halves if name in data}
            self.executor.reset(state and state.arrays)
            outputs = self.executor.run(self.executor.interface.admit(data))
            if state:
                state.arrays.update(self.executor.state())
            outputs = {name: np.atleast_1d(array) for name, array in outputs.items()}
            if classifier := classifier_of(read(self.package), self.package):
                pairs = zip(classifier.labels, outputs[classifier.scores].flat, strict=True)
                scores = {label: float(score) for label, score in sorted(pairs)}  # in no order
                outputs |= {classifier.scores: scores, classifier.top: top(scores, key=scores.get)}
            return outputs

        @staticmethod
        def compileModel(path):
            refuse_links(path)
            compiled = tempfile.mkdtemp(".mlmodelc", dir=scratch)
            shutil.copytree(path, Path(compiled, PACKAGE))
            log.compiled += 1
            return compiled

        @staticmethod
        def get_compute_plan(path, units):
            if version < (14, 4):
                raise SystemExit("MLComputePlan does not exist before macOS 14.4")
            operations = read(source_of(path)).block.operations
            log.planned.append(units)

            def usage(operation):
                device = ACCELERATORS[units] if operation.type in accelerated else CPU
                if operation.type != "const":
                    return compute_plan.MLComputePlanDeviceUsage(device, [CPU, device])
                return None

            block = compute_plan.MLModelStructureProgramBlock([], list(operations), [])
            main = compute_plan.MLModelStructureProgramFunction([], block)
            program = compute_plan.MLModelStructureProgram({"main": main})
            return SimpleNamespace(
                model_structure=compute_plan.MLModelStructure(None, program, None),
                get_compute_device_usage_for_mlprogram_operation=usage,
            )

    library = SimpleNamespace(_MLModelProxy=Proxy)
    monkeypatch.setitem(sys.modules, "coremltools.libcoremlpython", library)
    for module in (_compiled_model, compute_plan):
        monkeypatch.setattr(module, "_MLModelProxy", Proxy)
    for module in (_compiled_model, utils):
        monkeypatch.setattr(module, "_macos_version", lambda: version)
    return log
