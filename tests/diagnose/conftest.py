import shutil
from pathlib import Path

import numpy as np
import pytest

from exportproof.records import files
from exportproof.records.verdicts import Diagnosis
from exportproof.sources.building import build
from exportproof.sources.specs import Code, ModelSpec
from exportproof.tasks.source import Source
from tests.diagnose import models


def add_models(project):
    shutil.copy(models.__file__, project.folder / "tiny.py")
    random = np.random.default_rng(0)
    for index in range(2):
        x = random.standard_normal((1, 6, models.WIDTH), np.float32)
        x[0, 0, 0] = 0.5 - index
        project.case(f"plain/{index}.npz", x=x)
        project.case(f"masked/{index}.npz", x=x, mask=np.array([[1, 1, 1, 1, 1 - index, 0]]))


def tiny(name, artifacts, cases="plain", **settings):
    return {"source": f"tiny.py:{name}", "cases": cases, "artifacts": artifacts, **settings}


def source_of(name):
    """Without a checkpoint step."""
    builder = Code(Path(models.__file__), name)
    source = Source(ModelSpec("tensors", builder), Path())
    source.module = build(builder).eval()
    return source


def diagnosis_of(project, row):
    model, rest = row.split("/", 1)
    (file,) = project.results.glob(f"{model}/diagnoses/*/{rest}/diagnosis.json")
    return files.read(file, Diagnosis)


@pytest.fixture
def project(project):
    add_models(project)
    return project
