"""ONNX Runtime, with proof of which execution provider took each node.

This module also runs under another interpreter, such as OpenVINO's own environment.
"""

import json
import os
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from exportproof.arrays import Array, Arrays
from exportproof.backends.mlx_environment import NO_TF32
from exportproof.backends.protocol import Session
from exportproof.errors import UnavailableError, describe
from exportproof.records.runs import BackendOptions, Placement, Port

CPU = "CPUExecutionProvider"
PROVIDERS = {
    "cpu": CPU,
    "mlx": "MLXExecutionProvider",
    "coreml": "CoreMLExecutionProvider",
    "openvino": "OpenVINOExecutionProvider",
}
_DEVICES = {"cpu": "CPU", "mlx": "MLX", "coreml": "Core ML", "openvino": "OpenVINO (CPU)"}
_REMEDIES = {
    "mlx": "Install onnxruntime-ep-mlx, which needs macOS 14 or later on Apple silicon.",
    "coreml": "It comes with onnxruntime on macOS only.",
    "openvino": "Install onnxruntime-openvino in an environment of its own, and name that "
    "environment in this backend's python: setting.",
}


class OnnxRuntimeSession(Session):
    def __init__(self, port: Port, options: BackendOptions) -> None:
        self._precision, self._options = port.precision, options
        self._session = _open(port, options, _settings(options))
        self._outputs = [output.name for output in self._session.get_outputs()]

    def bind(self, inputs: Arrays) -> Callable[[], Any]:
        return partial(self._session.run, self._outputs, _feed(inputs))

    def read(self, result: Any) -> dict[str, Array]:
        # Sequences and maps, which classifiers often add, are no tensors to compare.
        named = zip(self._outputs, result, strict=True)
        return {name: value for name, value in named if isinstance(value, np.ndarray)}

    def placement(self) -> Placement:
        options, wanted = self._options, PROVIDERS[self._options["provider"]]
        details = {"onnxruntime": ort.__version__}
        if not hasattr(self._session, "get_provider_graph_assignment_info"):
            if wanted == CPU:
                return Placement("CPU", "measured", {}, details, (), self._fp16_warnings(True))
            problem = (
                f"onnxruntime {ort.__version__} cannot say which nodes {wanted} took. "
                "Use version 1.24 or later."
            )
            return Placement("unknown", "not verified", {}, details, (problem,))

        nodes: Counter[str] = Counter()
        for part in self._session.get_provider_graph_assignment_info():
            nodes[part.ep_name] += len(part.get_nodes())
        taken, total = nodes[wanted], nodes.total()
        device, problems = _DEVICES[options["provider"]], []
        if wanted != CPU and not taken:
            device = "CPU"
            problems.append(
                f"{wanted} took none of the graph's {total} nodes, so it ran on the CPU provider. "
                "Export it with ops, types and shapes that this provider takes."
            )
        elif taken < total:
            device += " and the CPU provider"
            if taken / total < (least := options["min_placement"]):
                problems.append(
                    f"{wanted} took {taken} of {total} nodes ({taken / total:.1%}), less than "
                    f"min_placement ({least:.1%}). The CPU provider ran the rest."
                )
        on_cpu = not taken or options["provider"] in ("cpu", "openvino")
        return Placement(
            device=device,
            evidence="measured",
            nodes=dict(sorted(nodes.items())),
            details=details,
            problems=tuple(problems),
            warnings=self._fp16_warnings(on_cpu),
        )

    def _fp16_warnings(self, on_cpu: bool) -> tuple[str, ...]:
        if self._precision != "fp16" or not on_cpu:
            return ()
        return (
            "On the CPU, onnxruntime computes most of an FP16 graph in FP32, which hides overflow. "
            "A pass here does not show FP16 safety: run the file on the mlx backend too.",
        )


def load(port: Port, options: BackendOptions) -> OnnxRuntimeSession:
    return OnnxRuntimeSession(port, options)


def profile(
    port: Port, options: BackendOptions, inputs: Arrays, runs: int
) -> list[tuple[str, str, int, int]]:
    """(op type, provider, calls, total microseconds) over `runs` warm calls, slowest first.

    The profiler slows a session down, so this opens one of its own. A subgraph that a provider
    has fused is one op.
    """
    with tempfile.TemporaryDirectory() as scratch:
        settings = _settings(options)
        settings.enable_profiling = True
        settings.profile_file_prefix = str(Path(scratch) / "profile")
        session = _open(port, options, settings)
        for _ in range(1 + runs):
            session.run(None, _feed(inputs))
        events = json.loads(Path(session.end_profiling()).read_text())

    first = min((e for e in events if e["name"] == "model_run"), key=lambda event: event["ts"])
    calls: Counter[tuple[str, str]] = Counter()
    times: Counter[tuple[str, str]] = Counter()
    for event in events:
        if event["name"].endswith("_kernel_time") and event["ts"] > first["ts"] + first["dur"]:
            key = event["args"]["op_name"], event["args"]["provider"]
            calls[key] += 1
            times[key] += event["dur"]
    return [(*key, calls[key], total) for key, total in times.most_common()]


def _feed(inputs: Arrays) -> dict[str, Array]:
    return {name: np.asarray(array, order="C") for name, array in inputs.items()}


def _settings(options: BackendOptions) -> ort.SessionOptions:
    settings = ort.SessionOptions()
    settings.intra_op_num_threads = options.threads
    settings.inter_op_num_threads = options["inter_op_threads"]
    if options["inter_op_threads"] > 1:  # in sequential mode that pool is never made
        settings.execution_mode = ort.ExecutionMode.ORT_PARALLEL
    if not options.get("optimise", True):
        settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.log_severity_level = 3  # errors only
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    return settings


def _open(port: Port, options: BackendOptions, settings: ort.SessionOptions) -> Any:
    wanted = _require(options["provider"])
    providers = {wanted: _provider_options(options), CPU: {}}
    # Left on, the fall-back answers a provider's failure, now or in a call, with a CPU session.
    session = ort.InferenceSession(
        port.path, settings, providers=list(providers.items()), enable_fallback=False
    )
    session.disable_fallback()
    if wanted not in session.get_providers():
        raise UnavailableError(
            f"onnxruntime lists {wanted} but could not start it. {_REMEDIES[options['provider']]}"
        )
    return session


def _require(provider: str) -> str:
    name = PROVIDERS[provider]
    if provider == "mlx":
        # A plugin need not be in the list of built-in providers. `_open` checks that it started.
        _register_mlx()
    elif name not in ort.get_available_providers():
        raise UnavailableError(
            f"onnxruntime {ort.__version__} has no {name} here. {_REMEDIES[provider]}"
        )
    return name


@cache  # a second registration is an error
def _register_mlx() -> None:
    os.environ.update(NO_TF32)
    try:
        import onnxruntime_ep_mlx

        onnxruntime_ep_mlx.register_execution_provider_library()
    except Exception as error:
        raise UnavailableError(
            f"{PROVIDERS['mlx']} cannot be loaded ({describe(error)}). {_REMEDIES['mlx']}"
        ) from error


def _provider_options(options: BackendOptions) -> dict[str, str]:
    if options["provider"] == "coreml":
        # The default format, NeuralNetwork, has no FP32 on the GPU or the Neural Engine.
        return {"ModelFormat": "MLProgram", "MLComputeUnits": "ALL"}
    if options["provider"] == "openvino":
        # OpenVINO has a thread pool of its own, and would choose bfloat16 where the CPU has it.
        config = {"INFERENCE_NUM_THREADS": str(options.threads), "INFERENCE_PRECISION_HINT": "f32"}
        return {"device_type": "CPU", "load_config": json.dumps({"CPU": config})}
    return {}
