import pytest

from d3_apple import Limits
from d3_apple._tools.tables.request import make_request
from d3_apple._tools.tables.rows import read_rows


@pytest.fixture
def rows_of(tmp_path):
    """`rows_of(content, name)` saves a file and opens it."""

    def read(content, name="request.json", **limits):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_rows(path, Limits(**limits))

    return read


@pytest.fixture
def request_of(rows_of):
    def read(content, name="request.json", **limits):
        file = rows_of(content, name, **limits)
        [row] = file
        assert row.error is None
        return make_request(row.fields, file.folder, Limits(**limits))

    return read
