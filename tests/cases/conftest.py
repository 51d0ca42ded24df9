import pytest

from exportproof.cases.reading import read_cases
from exportproof.cases.selection import Selection


@pytest.fixture
def read(tmp_path):
    """Save text or bytes under a name, and read its cases."""

    def save_and_read(content, name="cases.csv", columns=(), **selection):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_cases(path, Selection(tuple(dict(columns).items()), **selection))

    return save_and_read
