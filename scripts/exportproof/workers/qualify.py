"""The process that runs one row on a fixture's samples, and saves the raw outputs."""

import gc
import importlib.util
import traceback
from pathlib import Path
from typing import Any

from exportproof.arrays import load_arrays, save_arrays
from exportproof.backends.episodes import LoadedPort
from exportproof.cache import watch
from exportproof.errors import ExportproofError, UnavailableError, describe, is_full_disk
from exportproof.parts import HANDWRITTEN
from exportproof.records.runs import Call
from exportproof.workers.assignment import Assignment, serve


def qualify(
    row: Assignment, calls: list[dict[str, str]], outputs: str, modules: list[str]
) -> dict[str, Any]:
    watch.start()
    watch.adopt_loaded()
    if row.port.format == HANDWRITTEN or (row.source and importlib.util.find_spec("wrapt")):
        watch.patch_readers()
    done: list[Call] = []
    placement = screening = None
    for optimise in (True, False):
        wanted = [call for call in calls if (call["purpose"] != "unoptimised") == optimise]
        if wanted:
            port = _open(row, optimise)
            for call in wanted:
                port.screen((call["kind"], call["purpose"]) == ("case", "first"))
                done.append(_call(port, call, Path(outputs, f"{len(done):04}.npz")))
            placement = placement or port.placement()
            screening = screening or port.screening(modules)
            del port
    return {"calls": done, "placement": placement, "screening": screening, "seen": watch.seen()}


def _open(row: Assignment, optimise: bool) -> LoadedPort:
    try:
        return row.open(optimise=optimise)
    except UnavailableError:
        raise
    except Exception as error:
        raise ExportproofError(f"The artifact cannot be loaded: {describe(error)}") from error


def _call(port: LoadedPort, call: dict[str, Any], file: Path) -> Call:
    """A case that breaks is an error. A probe that breaks is a finding about the port."""
    try:
        save_arrays(file, port.run(load_arrays(Path(call["inputs"]))))
    except UnavailableError:
        raise
    except Exception as error:
        if is_full_disk(error):
            raise
        if call["kind"] == "case" and call["purpose"] == "first":
            raise ExportproofError(
                f"case {call['sample']}: the run broke: {describe(error)}"
            ) from error
        traceback.print_exc()
        file.unlink(missing_ok=True)
        return Call(call["sample"], call["purpose"], error=describe(error, 300))
    return Call(call["sample"], call["purpose"], file.name)


if __name__ == "__main__":
    gc.set_threshold(50_000)  # importing a runtime makes millions of objects that all stay
    serve(qualify)
