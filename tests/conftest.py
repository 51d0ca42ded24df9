import gc
import os

# One thread keeps results repeatable, and lets `Project.compute` fork after torch has run.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"
os.environ["TOKENIZERS_PARALLELISM"] = "false"
os.environ["MLX_ENABLE_TF32"] = "0"  # as in our workers
os.environ.pop("GITHUB_STEP_SUMMARY", None)  # or every run in a test would add to it
gc.set_threshold(50_000)  # imports and exporters make millions of objects that all stay

import pytest  # noqa: E402

import exportproof  # noqa: E402, F401  (it turns telemetry off)
from tests.project import Project  # noqa: E402

# These run first, so that quick files fill the end of a parallel run and no worker idles. `formats`
# leads, as the exporters that it warms up are inherited by every step that is forked later.
SLOW = (
    "formats",
    "tasks",
    "generation",
    "units",
    "judge",
    "workflow",
    "test_readme.py",
    "streams",
    "timing",
    "extending",
    "cache",
    "backends",
    "conformance",
    "diagnose",
    "sources",
    "evidence",
    "housekeeping",
)


def pytest_collection_modifyitems(items):
    def place(item):
        found = (n for n, name in enumerate(SLOW) if item.nodeid.startswith(f"tests/{name}"))
        return next(found, len(SLOW))

    items.sort(key=place)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "my project")
