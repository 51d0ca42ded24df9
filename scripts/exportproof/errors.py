"""The failures that we expect, each told in a sentence and never as a traceback."""


class ExportproofError(Exception):
    """Something that the user can put right. The message names the place, cause and way out."""


class UnavailableError(ExportproofError):
    """This host lacks a runtime, or one of our executors an op. It says nothing of the port."""


class MisfitError(ExportproofError):
    """Some inputs cannot be given to an artifact. They are skipped, and listed."""


def describe(error: BaseException, limit: int = 600) -> str:
    """One line for a record. The traceback belongs in the step's log."""
    text = " ".join(str(error).split())
    if isinstance(error, ExportproofError):
        return text
    if len(text) > limit:
        text = text[:limit] + "…"
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
