import platform
from pathlib import Path

import pytest


@pytest.fixture
def mac(tmp_path, monkeypatch):
    """Puts the `coreml` backend on the stand-in for Core ML. `mac(call, fault)` plants a fault."""
    monkeypatch.setattr(platform, "mac_ver", lambda: ("15.1", ("", "", ""), "arm64"))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1] / "coreml" / "stand_in"))
    monkeypatch.setenv("STAND_IN_FOLDER", str(tmp_path))
    monkeypatch.setenv("D3_CACHE", str(tmp_path / "cache"))
    return lambda call, fault: (tmp_path / f"{call}.fault").write_text(fault)


@pytest.fixture
def no_mac(monkeypatch):
    monkeypatch.setattr(platform, "mac_ver", lambda: ("", ("", "", ""), ""))
