"""Runs a Core ML ML Program op by op in torch, rounding every result to its declared type."""

import exportproof.formats.coreml  # noqa: F401  (first, as it quiets the import of coremltools)
from exportproof.executors.mil.executor import MilExecutor, Observer, evaluate
from exportproof.executors.mil.values import Value

__all__ = ["MilExecutor", "Observer", "Value", "evaluate"]
