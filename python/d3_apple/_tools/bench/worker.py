"""A variant's process. It takes one command a line, and answers each with a line of JSON."""

import json
import os
import sys
import time
from dataclasses import asdict
from pathlib import Path

from ..._core.errors import D3Error
from .results import Variant


def serve(import_seconds: float) -> None:
    # Libraries print now and then; only answers may go down the pipe.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def answer(**values: object) -> None:
        print(json.dumps(values), file=answers, flush=True)

    try:
        order = json.loads(sys.stdin.readline())
        start = time.perf_counter()
        from .variant import Session, peak_memory

        session = Session(Variant(**order["variant"]), order["workload"], Path(order["folder"]))
        loaded = time.perf_counter() - start
        answer(import_seconds=import_seconds, load_seconds=loaded, **session.describe())
        for command in map(str.strip, sys.stdin):
            if command == "run":
                answer(**asdict(session.run()))
            else:
                answer(peak_bytes=peak_memory(), matmul_rate=session.matmul_rate())
        session.model.close()
    except D3Error as error:
        answer(error=str(error))
