"""What every runtime in the registry owes the workflow."""

import platform
import subprocess
import sys
from importlib.util import find_spec

import pytest

from exportproof.backends.loading import import_backend
from exportproof.errors import UnavailableError
from exportproof.parts import CHECKPOINT, HANDWRITTEN
from exportproof.registry import RUNTIMES
from tests.project import ROOT
from tests.workflow import tiny

each_runtime = pytest.mark.parametrize("runtime", RUNTIMES)


def output_of(script):
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=ROOT / "scripts",
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.fresh_workers
@pytest.mark.parametrize("runtime", [n for n, r in RUNTIMES.items() if r.formats != ("mlx",)])
def test_a_runtime_passes_a_sound_port_says_where_it_ran_and_is_timed_if_native(project, runtime):
    entry = RUNTIMES[runtime]
    format = entry.formats[0]
    # The source is an artifact unasked, and a hand-written port is the quickest to put beside it.
    artifacts = {HANDWRITTEN: {HANDWRITTEN: "port.py:load"}}
    if format not in (CHECKPOINT, HANDWRITTEN):
        artifacts = {format: {"format": format}}
    tiny.write_project(project).configure(
        {"net": {**tiny.SOURCE, "artifacts": artifacts}},
        backends=[runtime],
        benchmark={"rounds": 1, "runs": 3},
    )
    row = project.compute().row(f"net/{format}/{runtime}")
    if entry.system not in (None, platform.system()):
        assert (row["verdict"], row["execution"], row["latency_ms"]) == ("unavailable", None, None)
        assert f"this host runs {platform.system()}" in row["reasons"][0]
        return
    assert row["verdict"] == "pass", row["reasons"]
    emulated = row["placement"]["evidence"] == "emulated"
    assert row["execution"] == ("emulated" if emulated else "native")
    assert row["placement"]["device"]
    assert (row["latency_ms"] is None) == emulated


@each_runtime
def test_a_worker_imports_no_other_runtime(runtime):
    entry = RUNTIMES[runtime]
    if entry.system not in (None, platform.system()) and not all(map(find_spec, entry.imports)):
        pytest.skip(f"{runtime} is installed only on {entry.system}")
    known = {name for other in RUNTIMES.values() for name in (*other.imports, *other.packages)}
    others = (known | {"msgspec"}) - {*entry.imports}
    # A runtime may bring in others wherever it finds them, so it is imported with those hidden.
    script = f"""
import sys
from exportproof.parts import without
sys.modules.update(dict.fromkeys({others}))
with without({entry.unused}):
    for name in {entry.imports}:
        __import__(name)
for name in {others}:
    del sys.modules[name]
import exportproof.workers.qualify, exportproof.{entry.module}
print({others} & set(sys.modules))
"""
    assert output_of(script) == "set()"


@pytest.mark.parametrize("runtime", [name for name, entry in RUNTIMES.items() if entry.unused])
def test_a_worker_goes_without_the_modules_that_its_entry_calls_unused(runtime):
    script = f"""
import sys
from exportproof.workers.assignment import import_lean
import_lean({runtime!r})
print([name for name in sys.modules if name.startswith({RUNTIMES[runtime].unused})])
"""
    assert output_of(script) == "[]"


@each_runtime
def test_only_a_missing_runtime_is_unavailable_and_a_broken_one_is_an_error(monkeypatch, runtime):
    def import_without(missing):
        def fail(_):
            raise ModuleNotFoundError(name=missing)

        monkeypatch.setattr("exportproof.parts.module", fail)
        import_backend(runtime)

    entry = RUNTIMES[runtime]
    monkeypatch.setattr(platform, "system", lambda: entry.system)
    for name in entry.imports:
        with pytest.raises(UnavailableError, match=f"{name} is not installed"):
            import_without(name)
    with pytest.raises(ModuleNotFoundError):
        import_without("a_dependency_of_the_runtime")
