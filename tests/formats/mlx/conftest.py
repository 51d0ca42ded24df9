from functools import cache

import pytest

from tests.formats.mlx.checkpoints import checkpoint, convert


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    return cache(lambda family: checkpoint(tmp_path_factory.mktemp(family), family))


@pytest.fixture(scope="session")
def converted(saved, tmp_path_factory):
    @cache
    def make(family, precision):
        return convert(saved(family), tmp_path_factory.mktemp(precision), precision)

    return make
