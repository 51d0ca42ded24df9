import gc
import os
import sys

# One thread keeps results repeatable, and lets `Project.compute` fork after torch has run.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"
os.environ["TOKENIZERS_PARALLELISM"] = "false"
os.environ["MLX_ENABLE_TF32"] = "0"  # as in our workers
os.environ.pop("GITHUB_STEP_SUMMARY", None)  # or every run in a test would add to it
gc.set_threshold(50_000)  # imports and exporters make millions of objects that all stay
os.register_at_fork(after_in_child=gc.freeze)  # or a collection there would copy every page

import psutil  # noqa: E402
import pytest  # noqa: E402

import exportproof  # noqa: E402, F401  (it turns telemetry off)
from exportproof.workers import launcher  # noqa: E402
from tests.project import Project  # noqa: E402
from tests.warm import workers  # noqa: E402

# These run first, so that quick files fill the end of a parallel run and no worker idles.
SLOW = (
    "generation",
    "workflow/test_reruns.py",
    "test_tutorial.py",
    "test_readme.py",
    "tasks",
    "conformance",
    "diagnose",
    "workflow",
    "judge",
    "backends",
    "evidence",
    "timing",
    "formats",
    "units",
    "streams",
    "extending",
    "cache",
    "sources",
    "housekeeping",
)
MOST_PROCESSES = 8  # each pays for the imports, and the longest file sets a floor
MEMORY_EACH = 4 * 2**30


def pytest_xdist_auto_num_workers(config):
    """None beside this one for tests that are named, watched as they print, or large."""
    paths = (config.invocation_params.dir / argument for argument in config.args)
    option = config.option
    if option.keyword or option.capture == "no" or option.markexpr == "real_model":
        return 0
    if not any(path.is_dir() for path in paths):
        return 0
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    count = min(cores, psutil.virtual_memory().total // MEMORY_EACH, MOST_PROCESSES)
    return count if count > 1 else 0


def pytest_collection_modifyitems(items):
    def place(item):
        found = (n for n, name in enumerate(SLOW) if item.nodeid.startswith(f"tests/{name}"))
        return next(found, len(SLOW))

    items.sort(key=place)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    is_warm = sys.platform == "linux" and not item.get_closest_marker("fresh_workers")
    launcher.run_worker = workers.run_warm if is_warm else workers.run_fresh
    # coremltools collects garbage in every conversion, which would walk all that is imported.
    gc.collect()
    gc.freeze()


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "my project")
