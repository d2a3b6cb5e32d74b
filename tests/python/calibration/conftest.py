import json

import pytest


@pytest.fixture
def written(tmp_path):
    """`written(*entries, **model)` is the path of a calibration file with those."""

    def write(*entries, **model):
        document = {"format": "d3-calibration", "version": 1, "model": model, "questions": entries}
        (path := tmp_path / "calibration.json").write_text(json.dumps(document), "utf-8")
        return path

    return write
