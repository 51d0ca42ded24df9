"""What a step turns out to depend on, beyond its key: all that the user's own code uses.

A function that builds a model can import anything and load weights from anywhere. So we watch
it run, as a compiler writes a dependency file, and keep its result only while those files and
packages stay the same. The state is global because audit hooks are, and a process runs one step.
"""

import copy
import functools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from exportproof.cache import authors, bytecode, calls, readers
from exportproof.cache.sightings import Seen, Sightings

STARTED_NS = time.time_ns()
TEMPORARY = ("tempfile.mkstemp", "tempfile.mkdtemp")
EVENTS = {"import", *TEMPORARY, *calls.EVENTS}


class _Named:
    """The files that a step names itself, before it reads them. They may be missing."""

    def add(self, path: Path) -> None:
        with _unwatched():
            _state.sightings.read(calls.absolute(path))


class _State(threading.local):
    is_noting = False  # each thread has its own; the rest is shared
    sightings = Sightings()
    inherited = Sightings()
    workers = Seen()
    has_users_code = False


files = _Named()
packages: set[str] = set()
_sought: set[str] = set()  # top-level modules that were imported on behalf of the user's code
_state = _State()


@functools.cache
def start() -> None:
    """From now on, note the modules that are no library's, and all that their code uses."""
    bytecode.distrust()
    bytecode.listeners.append(_note_module)
    sys.meta_path.insert(0, _Finder())
    sys.addaudithook(_audit)


@functools.cache
def patch_readers() -> None:
    """Before a library can take a reference to an unpatched one."""

    def note(call: calls.FileAccess, opened: Callable[[], readers.Opened]) -> None:
        for path, flags in opened():
            call.open(path, None, flags)

    readers.patch(functools.partial(_tell, note))


def adopt_loaded() -> None:
    """Count the modules loaded so far as used by this process, and by each step forked from it."""
    sightings = _state.sightings
    with _unwatched():
        modules = (module for module in list(sys.modules.values()) if type(module) is type(sys))
        for file in filter(None, (vars(module).get("__file__") for module in modules)):
            if "/site-packages/" in file:  # thousands of them, in the preloader
                continue
            path = Path(file)
            if path.is_absolute() and not (authors.is_library(path) or sightings.is_read(path)):
                sightings.read(path)
                if path.exists() and path.stat().st_ctime_ns > STARTED_NS:
                    sightings.distrust(path)
    _State.inherited = copy.deepcopy(sightings)


def forget() -> None:
    """A forked step starts with nothing seen but what was adopted."""
    _State.sightings, _State.workers = copy.deepcopy(_state.inherited), Seen()
    _State.has_users_code = False
    for names in (packages, _sought, authors.imported, authors.ours):
        names.clear()


def include(worker: Seen) -> None:
    _state.workers.add(worker)


def seen() -> Seen:
    with _unwatched():
        found = _state.sightings.report()
        names = (authors.imported | _sought) - {"exportproof", "__future__"}
        loaded = {name for name in names - sys.stdlib_module_names if name in sys.modules}
        owners = {owner.name for n in loaded - authors.LARGE for owner in authors.owners_of(n)}
    found.imports, found.packages = sorted(names), sorted(packages | owners | names & authors.LARGE)
    found.ours = sorted(authors.ours)
    found.add(_state.workers)
    return found


class _Finder:
    """Finds nothing. It notes where a module is looked for, as another may turn up there."""

    def find_spec(self, name: str, path: Sequence[str] | None = None, _: object = None) -> None:
        if not _state.has_users_code or _state.is_noting:
            return
        with _unwatched():
            if authors.is_users_import():
                _sought.add(name.partition(".")[0])
                for entry in sys.path if path is None else path:
                    folder = calls.absolute(Path(entry))
                    if not authors.is_library(folder) and calls.is_worth_a_note(folder):
                        _state.sightings.search("modules", folder, name.rpartition(".")[2])


def _note_module(file: Path) -> None:
    is_library = authors.is_library(file)
    if _state.is_noting or (is_library and not authors.imported):
        return
    with _unwatched():
        if not is_library:
            _State.has_users_code = True
            _patch_os()
        if calls.is_worth_a_note(path := calls.absolute(file)):
            _state.sightings.read(path)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in EVENTS:
        return
    if event == "import" and arguments[1]:  # an extension module
        _note_module(Path(arguments[1]))
    elif event == "open" and sys._getframe().f_back and _is_import(arguments[0]):
        _note_module(Path(arguments[0]))
    elif event in TEMPORARY:
        _state.sightings.write(Path(os.fsdecode(arguments[0])).absolute(), replaces=True)
    elif event in calls.EVENTS and not (event == "open" and arguments[1] is None):
        _tell(calls.EVENTS[event], *arguments)  # with no mode it is `os.open`, which is patched


def _is_import(file: object) -> bool:
    """Whether it is opened to import a module with no source file: a zip, or a lone .pyc."""
    if not isinstance(file, str) or "__pycache__" in file:
        return False
    return file.endswith(".pyc") or sys._getframe(2).f_code.co_name == "_get_data"


def _tell(note: Callable[..., None], *arguments: object) -> None:
    if not _state.has_users_code or _state.is_noting:
        return
    # Libraries make millions of calls that come through here, so this does without `_unwatched`.
    _state.is_noting = True
    try:
        if caller := authors.caller(threading.current_thread() is not threading.main_thread()):
            with suppress(OSError, TypeError, ValueError):  # the call is about to fail by itself
                note(calls.FileAccess(_state.sightings, caller), *arguments)
    finally:
        _state.is_noting = False


@functools.cache
def _patch_os() -> None:
    calls.patch(_tell)


@contextmanager
def _unwatched() -> Iterator[None]:
    before, _state.is_noting = _state.is_noting, True
    try:
        yield
    finally:
        _state.is_noting = before
