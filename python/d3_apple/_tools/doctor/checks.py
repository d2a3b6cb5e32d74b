"""A check, and running one so that whatever it does ends in a line."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ..._core.errors import D3Error, D3Warning

REPORT_IT = "report this, with the output of d3 doctor --json"
# The check of the BLAS says this once; every model that loads would say it again.
_SLOW_BLAS = "MLX will be many times slower"


class Failure(Exception):
    """What is wrong, and a remedy if it is not the check's usual one."""

    def __init__(self, found: str, remedy: str | None = None) -> None:
        super().__init__(found)
        self.remedy = remedy


class Skip(Exception):
    """Why the check cannot run here."""


@dataclass(frozen=True)
class Result:
    name: str
    status: Literal["pass", "fail", "skip"]
    detail: str
    remedy: str | None = None


@dataclass(frozen=True)
class Check:
    name: str
    examine: Callable[[], str]  # returns what it measured, or raises
    remedy: str = REPORT_IT

    def run(self) -> Result:
        """A warning of ours fails the check: it means that some other path gave the answer."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.simplefilter("error", D3Warning)
            warnings.filterwarnings("ignore", _SLOW_BLAS)
            try:
                return Result(self.name, "pass", self.examine())
            except Skip as reason:
                return Result(self.name, "skip", str(reason))
            except Failure as failure:
                return Result(self.name, "fail", str(failure), failure.remedy or self.remedy)
            except (D3Error, D3Warning) as error:
                return Result(self.name, "fail", str(error), self.remedy)
            except Exception as error:
                return Result(self.name, "fail", f"crashed with {error!r}", self.remedy)
