"""The failures that we expect, each told in a sentence and never as a traceback."""

import errno
import re
import sys

FULL_DISK = "The disk is full."
FULL_DISK_STATUS = errno.ENOSPC  # what a process of ours then exits with
NO_MEMORY = "Memory ran out"
MEMORY_ADVICE = "free some, use fewer --cores or smaller cases, and run again."
# Compiled libraries have error types of their own, so these go by the text.
DISK_ERRORS = re.compile(rf"No space left on device|Dis[ck] quota exceeded|{FULL_DISK}")
MEMORY_ERRORS = re.compile(
    r"(can't|cannot|failed to|unable to) allocate|not enough memory|out of memory|bad_alloc",
    re.IGNORECASE,
)


class ExportproofError(Exception):
    """Something that the user can put right. The message names the place, cause and way out."""


class UnavailableError(ExportproofError):
    """This host lacks a runtime, or one of our executors an op. It says nothing of the port."""


class MisfitError(ExportproofError):
    """Some inputs cannot be given to an artifact. They are skipped, and listed."""


def is_full_disk(error: BaseException | None) -> bool:
    """Whether a full disk or an exhausted quota is an error's cause, or that of one behind it."""
    if error is None:
        return False
    own = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
    return own or bool(DISK_ERRORS.search(str(error))) or is_full_disk(error.__cause__)


def not_installed(package: str) -> str:
    text = f"The package {package} is not installed."
    if package == "coremltools" and sys.version_info >= (3, 14):
        return f"{text} It has no wheel for Python 3.14 or later: for Core ML, use 3.11 to 3.13."
    return text


def no_effect(key: str, reason: str) -> str:
    """A warning about a key of the config."""
    return f"`{key}` has no effect here, as {reason}."


def describe(error: BaseException, limit: int = 600) -> str:
    """One line for a record. The traceback belongs in the step's log."""
    if isinstance(error, ModuleNotFoundError) and error.name == "coremltools":
        return not_installed(error.name)
    text = " ".join(str(error).split())
    if is_full_disk(error):
        return FULL_DISK
    if isinstance(error, ExportproofError):
        return text
    if isinstance(error, MemoryError) or MEMORY_ERRORS.search(text):
        return f"{NO_MEMORY}: {MEMORY_ADVICE}"
    if len(text) > limit:
        text = text[:limit] + "…"
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
