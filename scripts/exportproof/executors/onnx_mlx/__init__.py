"""Run an ONNX graph as `mlx.core` operations. See docs/mlx.md."""

from exportproof.executors.onnx_mlx.executor import MlxExecutor
from exportproof.executors.onnx_mlx.graph import Observer
from exportproof.executors.onnx_mlx.refusals import TrainingModeError

__all__ = ["MlxExecutor", "Observer", "TrainingModeError"]
