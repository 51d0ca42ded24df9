import os

# One thread keeps results repeatable, and lets `Project.compute` fork after torch has run.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"
os.environ["TOKENIZERS_PARALLELISM"] = "false"

import pytest  # noqa: E402

import exportproof  # noqa: E402, F401  (it turns telemetry off)
from tests.project import Project  # noqa: E402


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "my project")
