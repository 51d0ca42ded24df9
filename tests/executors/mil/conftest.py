import gc

import pytest


@pytest.fixture(autouse=True)
def cheap_garbage_collection():
    """Each conversion collects garbage, which takes longer than the test with torch loaded."""
    gc.freeze()
    yield
    gc.unfreeze()
