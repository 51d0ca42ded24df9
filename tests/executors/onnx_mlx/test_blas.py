"""MLX gets the best BLAS that loads, multiplies rightly with it, and names the one that ran."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from exportproof.backends import mlx_blas
from exportproof.records.runs import BackendOptions
from exportproof.workers.environment import environment, preloads

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="macOS has Accelerate")

# It has no SciPy, like a backend's own Python, and sees only the system folders that it is given.
WORKER = """
import hashlib, os, sys
from pathlib import Path
import mlx.core as mx, numpy as np
from exportproof.backends import mlx_blas

mlx_blas.PathFinder = type("Nothing", (), {"find_spec": lambda name: None})
mlx_blas._system_folders = lambda: list(map(Path, sys.argv[1:]))
threads = len(os.listdir("/proc/self/task"))
print(mlx_blas.adopt())
print(len(os.listdir("/proc/self/task")) - threads)
real, imaginary = np.random.default_rng(0).normal(size=(2, 70, 900))
for kind, a in ((mx.complex64, real + 1j * imaginary), (mx.float64, real), (mx.float32, real)):
    product = np.array(mx.array(a, kind) @ mx.array(a[:50], kind).T)
    np.testing.assert_allclose(product, a @ a[:50].T, atol=1e-9 if kind == mx.float64 else 1e-2)
print(hashlib.sha256(product).hexdigest())
"""


def work(variables, *system):
    """The name of the BLAS, the threads that it started, and a digest of an FP32 product."""
    command = [sys.executable, "-c", WORKER, *system]
    variables = os.environ | {"LD_PRELOAD": ""} | variables
    return subprocess.check_output(command, env=variables, text=True, timeout=120).splitlines()


@pytest.fixture(scope="module")
def reference():
    return work({})


def test_a_python_with_no_scipy_gets_ours_on_the_rows_threads(reference):
    cores = min(2, len(os.sched_getaffinity(0)))
    for threads in {1, cores}:
        name, started, digest = work(environment(BackendOptions.of("mlx", threads=threads), True))
        assert name.startswith("OpenBLAS 0.") and name.endswith("from SciPy")
        assert int(started) == threads - 1
        assert digest != reference[2]  # it sums in another order


def test_the_systems_is_next_even_where_its_path_has_a_space(tmp_path, reference):
    (folder := tmp_path / "my libraries").mkdir()
    (folder / "libopenblas.so.0").symlink_to(mlx_blas.libraries()[0])
    name, _, digest = work({mlx_blas.OFFERED: str(tmp_path / "gone.so")}, folder)
    assert name.startswith("OpenBLAS 0.") and digest != reference[2]


def test_a_library_that_does_not_fit_leaves_mlxs_own_and_the_row_says_so(tmp_path, reference):
    (tmp_path / "libopenblas.so.0").write_text("not a library")
    (wide,) = Path(f"{np.__path__[0]}.libs").glob("*openblas64*")  # it takes 64-bit integers
    assert work({mlx_blas.OFFERED: f"{wide}\nlibm.so.6"}, tmp_path) == reference
    assert reference[0].startswith("reference BLAS") and "pip install scipy" in reference[0]


def test_a_hand_written_port_has_it_from_its_first_product(tmp_path):
    (tmp_path / "port.py").write_text(
        "def load(folder):\n"
        "    def run(x):\n"
        "        import mlx.core as mx\n"
        "        return mx.array(x) @ mx.array(x).T\n"
        "    return run\n"
    )
    script = """
import sys, numpy as np
from exportproof.backends.python import load
from exportproof.records.runs import BackendOptions, Port
session = load(Port("python", "fp32", sys.argv[1]), BackendOptions.of("python"))
inputs = {"x": np.random.default_rng(0).standard_normal((70, 900), np.float32)}
first, blas = session.run(inputs)["output"], session.placement().details["blas"]
assert np.array_equal(first, session.run(inputs)["output"]) and blas.startswith("OpenBLAS"), blas
"""
    command = [sys.executable, "-c", script, f"{tmp_path}/port.py:load"]
    subprocess.run(command, check=True, timeout=120)
    assert mlx_blas.libraries()[0] in preloads("python")


@pytest.mark.parametrize("runtime", ["mlx", "mlx-lm"])
def test_every_library_that_may_run_is_in_the_key(monkeypatch, tmp_path, runtime):
    (system := tmp_path / "libopenblas.so.0").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setenv("LD_PRELOAD", "libmine.so")
    monkeypatch.setenv("MLX_ENABLE_TF32", "1")
    users, bundled, last = preloads(runtime)
    assert (users.name, bundled.parent.name, last) == ("libmine.so", "scipy.libs", system)
    assert environment(BackendOptions.of(runtime), True)["MLX_ENABLE_TF32"] == "0"
