"""What `pytest --like-a-mac` runs, in its own process and at the start of each Python below it.

The project's code and tests are told that this is a Mac, and the `mlx` backend takes Metal's path
on the CPU. Libraries are told the truth, since they choose their binaries by it.
"""

import platform
import resource
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).resolve().parents[4]
OURS = tuple(f"{ROOT / name}/" for name in ("python", "converters", "scripts", "examples", "tests"))
OPEN_FILES = 256  # the limit in a Mac's terminal
GPU = {"device_name": "Apple M2", "max_recommended_working_set_size": 11 * 2**30}


def is_ours(frame):
    # Without the fast BLAS, the float32 tests would take many times as long.
    file = frame.f_code.co_filename
    return file.startswith(OURS) and not file.endswith("cpu/blas.py")


def pretend(module, name, answer):
    real = getattr(module, name)

    def function(*arguments, **options):
        return answer if is_ours(sys._getframe(1)) else real(*arguments, **options)

    setattr(module, name, function)


class Sys(ModuleType):
    @property
    def platform(self):
        return "darwin" if is_ours(sys._getframe(1)) else vars(self)["platform"]

    @platform.setter
    def platform(self, value):
        vars(self)["platform"] = value


def give_a_gpu(mx):
    pretend(mx, "device_info", GPU)
    pretend(mx.metal, "is_available", True)


def choose_metal(device):
    device.current = device.Metal


class AfterImport:
    """Patches a module once something else imports it: tests watch what is imported, and when."""

    def __init__(self, name, patch):
        self.name, self.patch = name, patch

    def find_spec(self, name, path, target=None):
        if name != self.name or not (spec := PathFinder.find_spec(name, path)):
            return None
        execute = spec.loader.exec_module

        def execute_and_patch(module):
            execute(module)
            self.patch(module)

        spec.loader.exec_module = execute_and_patch
        return spec


resource.setrlimit(
    resource.RLIMIT_NOFILE, (OPEN_FILES, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
)
sys.__class__ = Sys
pretend(platform, "system", "Darwin")
pretend(platform, "machine", "arm64")
pretend(platform, "mac_ver", ("15.1", ("", "", ""), "arm64"))
sys.meta_path[:0] = [
    AfterImport("mlx.core", give_a_gpu),
    AfterImport("d3_apple._backends.mlx.device", choose_metal),
]

# Only the worker of the `coreml` backend gets the stand-in: converters need the real package.
if "d3_apple._backends.coreml.serve" in sys.orig_argv:
    sys.path.insert(0, str(ROOT / "tests" / "python" / "coreml" / "stand_in"))
