import pytest

from exportproof.cases.reading import read_cases


@pytest.fixture
def read(tmp_path):
    """Save text or bytes under a name, and read its cases."""

    def save_and_read(content, name="cases.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_cases(path)

    return save_and_read
