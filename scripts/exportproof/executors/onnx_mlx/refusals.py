"""The ways in which the lowering declines to run a valid graph."""

from collections.abc import Iterable

from exportproof.errors import ExportproofError, UnavailableError


class Unsupported(Exception):
    """Raised inside an op with the feature that it lacks. The caller adds the op's name."""


class Training(Exception):
    """Raised inside an op that is in training mode. The caller adds the node's name."""


class TrainingModeError(ExportproofError):
    """The graph was exported in training mode: a fault of the port, not a gap in the lowering."""


def unavailable(missing: Iterable[str]) -> UnavailableError:
    return UnavailableError(
        f"The MLX lowering does not implement {'; '.join(sorted(missing))}. "
        "Check this artifact on the onnxruntime backend."
    )
