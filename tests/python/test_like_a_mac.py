"""`--like-a-mac` must really change what the project sees, or its runs would show nothing."""

import platform
import subprocess
import sys
import sysconfig

import pytest

import d3_apple
from d3_apple._tools.machine import describe_machine


@pytest.fixture
def on_a_mac(pytestconfig):
    return pytestconfig.getoption("like_a_mac") or sysconfig.get_platform().startswith("macosx")


def test_the_project_sees_the_platform_that_was_asked_for(on_a_mac):
    assert describe_machine()["os"].startswith("macOS") == on_a_mac
    assert (sys.platform == "darwin") == (platform.system() == "Darwin") == on_a_mac
    assert (d3_apple.load("sample").engine.dtype == "bfloat16") == on_a_mac


def test_so_does_a_subprocess(on_a_mac):
    program = "import d3_apple; print(d3_apple.load('sample').engine.dtype)"
    dtype = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert (dtype == "bfloat16\n") == on_a_mac
