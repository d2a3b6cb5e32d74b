import errno
import fcntl
import functools
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import Future
from pathlib import Path

import pytest

from d3_apple import BackendError, _sample
from d3_apple._ahead import InFlight
from d3_apple._core.errors import D3Error
from d3_apple._core.jobs import Worker, failed_with
from d3_apple._tools.tables.journal import Journal
from d3_apple._tools.tables.spool import Spool
from support.echo import EchoModel, read_table

TEXTS = ["a", "yes b", "c", "yes d", "e", "f"]
TABLE = "text,label\n" + "".join(f"{text},yes\n" for text in TEXTS)
ASK = "rows.csv", "--column", "text", "--noul", "Late?"
JOURNAL = Path(".out.csv.journal")
URL = "http://127.0.0.1:9"  # never called: the model is the stand-in


@pytest.fixture(autouse=True)
def rows(in_an_empty_folder, echo):
    def submit(**request):  # at once, so that a run stops at an exact row
        try:
            (future := Future()).set_result(echo.system_one(**request))
        except BaseException as error:
            return failed_with(error)
        return future

    echo.submit = submit
    Path("rows.csv").write_text(TABLE)


@pytest.fixture
def ask(d3):
    return functools.partial(d3, "ask", *ASK, "-o", "out.csv")


def stopped(echo, command, at="yes d"):
    echo.failures[at] = KeyboardInterrupt()
    assert command().status == 130
    echo.failures.clear()
    echo.states.clear()


@pytest.mark.parametrize("ending", ["csv", "tsv", "xlsx", "parquet", "jsonl"])
def test_a_resumed_run_gives_the_bytes_of_an_unbroken_one(d3, echo, ending):
    whole, out = Path(f"whole.{ending}"), Path(f"out.{ending}")
    unbroken = d3("ask", *ASK, "-o", whole, "--resume")
    stopped(echo, ask := functools.partial(d3, "ask", *ASK, "-o", out))
    assert len(out.read_text().splitlines() if ending == "jsonl" else read_table(out.name)[1:]) == 3
    for _ in "resumed", "finished already":
        assert ask("--resume").err.endswith(unbroken.err)
        assert (echo.states, out.read_bytes()) == (TEXTS[3:], whole.read_bytes())
        assert {path.name for path in Path().iterdir()} == {"rows.csv", whole.name, out.name}


def test_a_journal_that_is_cut_anywhere_loses_and_doubles_nothing(d3, echo):
    stopped(echo, ask := functools.partial(d3, "ask", *ASK, "-o", "out.jsonl"))
    written = (journal := Path(".out.jsonl.journal")).read_bytes()
    ends = [place + 1 for place, byte in enumerate(written) if byte == ord("\n")]
    for size in sorted({end + step for end in ends for step in (-9, -1, 0)}):
        journal.write_bytes(written[:size])
        Path("out.jsonl").write_text('{"line": 2}\n{"li')
        echo.states.clear()
        assert ask("--resume").status == 0
        assert echo.states == TEXTS[max(0, written[:size].count(b"\n") - 2) :]
        lines = Path("out.jsonl").read_text().splitlines()
        assert [json.loads(line)["row"]["text"] for line in lines] == TEXTS


@pytest.mark.parametrize("victim", ["EchoModel.system_one", "Path.replace", "Journal.finish"])
def test_sigkill_among_the_rows_and_around_the_last_rename(ask, echo, victim):
    program = f"""
import os, sys
from pathlib import Path
from d3_apple._cli import main, options
from d3_apple._tools.tables.journal import Journal
from support.echo import EchoModel
options.ModelFlags.load = lambda _: EchoModel()
usual = {victim}
def dying(self, *given, **named):
    if isinstance(self, EchoModel) and given[0] != "e":
        return usual(self, *given, **named)
    os.kill(os.getpid(), 9)
{victim} = dying
main()"""
    search = [str(Path(__file__).parents[1]), *sys.path]
    command = [sys.executable, "-c", program, "ask", *ASK, "-o", "out.csv"]
    killed = subprocess.run(command, env={**os.environ, "PYTHONPATH": os.pathsep.join(search)})
    assert (killed.returncode, ask("--resume").status) == (-signal.SIGKILL, 0)
    assert [row[0] for row in read_table("out.csv")[1:]] == TEXTS
    assert bool(echo.states) == victim.startswith("EchoModel")
    assert {path.name for path in Path().iterdir()} == {"rows.csv", "out.csv"}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (["--noul", "Also?"], "the questions"),
        (["--column", "label"], "the options"),
        (["--model", "d3-flash"], "the model"),
        (["--permutation-average"], "the model"),
        (lambda echo: Path("rows.csv").write_text(TABLE.replace("f,", "g,")), "the input"),
        (lambda echo: Path("c.json").write_text("2"), "the model"),
        (lambda echo: setattr(echo, "name", "another"), "the model"),
        (lambda echo: JOURNAL.write_text('{"version": 2}\n'), "a later release"),
    ],
)
def test_a_change_is_refused_and_costs_nothing(ask, echo, change, words):
    Path("c.json").write_text("1")
    stopped(echo, ask := functools.partial(ask, "--calibration", "c.json"))
    flags = (change(echo), [])[1] if callable(change) else change
    before = JOURNAL.read_bytes(), Path("out.csv").read_bytes()
    done = ask("--resume", *flags)
    assert (done.status, echo.states) == (1, [])
    assert words in done.err and "leave out --resume" in done.err
    assert (JOURNAL.read_bytes(), Path("out.csv").read_bytes()) == before


def test_a_key_is_neither_stored_nor_compared(ask, echo):
    stopped(echo, lambda: ask("-m", "http://me:secret@127.0.0.1:9", "--api-key", "secret"))
    assert "secret" not in JOURNAL.read_text()
    os.utime("rows.csv", (0, 0))
    assert (ask("-m", URL, "--api-key", "new", "--resume").status, echo.states) == (0, TEXTS[3:])


def test_the_first_version_of_a_journal_is_read(ask, echo):
    stopped(echo, ask)
    answer = {"answers": {"noul1": {"type": "noul", "noul": 0.125}}}
    entry = {"row": 0, "mark": json.loads(JOURNAL.read_text().splitlines()[2])["mark"]}
    JOURNAL.write_text(f'{{"version": 1}}\n{json.dumps({**entry, "result": answer})}\n')
    assert (ask("--resume").status, read_table("out.csv")[1][2]) == (0, "0.125")


@pytest.mark.parametrize("output", ["out.csv", "out.jsonl"])
@pytest.mark.parametrize(
    ("down", "again"), [(["yes b", "e"], ["yes b", "e"]), (TEXTS[1:], TEXTS[1:])]
)
def test_rows_that_the_backend_failed_on_are_asked_again(d3, echo, down, again, output):
    d3("ask", *ASK, "-o", f"whole-{output}")
    echo.failures = dict.fromkeys(down, BackendError("the server is down"))
    assert "--resume" in d3("ask", *ASK, "-o", output).err
    echo.failures, echo.states = {}, []
    assert (d3("ask", *ASK, "-o", output, "--resume").status, echo.states) == (0, again)
    assert Path(output).read_bytes() == Path(f"whole-{output}").read_bytes()


def test_without_the_flag_or_the_output_it_starts_again(ask, echo):
    stopped(echo, ask)
    assert "--resume would continue it" in ask().err
    Path("out.csv").unlink()
    assert (ask("--resume", "--noul", "New?").status, echo.states) == (0, TEXTS * 2)


def test_two_runs_do_not_share_an_output(ask, echo):
    with JOURNAL.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert "another d3 is working on it" in ask().err
    assert (echo.states, JOURNAL.exists()) == ([], True)


def test_a_pipe_is_checked_row_by_row(d3, echo, pipe):
    def ask(texts, *flags):
        pipe("".join(f'{{"state": "{text}"}}\n' for text in texts).encode())
        os.lseek(sys.stdin.fileno(), 0, os.SEEK_SET)
        return d3("ask", "-", "--noul", "Late?", "-o", "out.jsonl", *flags)

    stopped(echo, lambda: ask(TEXTS))
    assert "the input (standard input, line 2) changed" in ask(["a", "x", "c"], "--resume").err
    assert "the input changed" in ask(TEXTS[:2], "--resume").err
    assert (ask(TEXTS, "--resume").status, echo.states) == (0, TEXTS[3:])


def test_a_folder_must_hold_the_same_files_but_a_broken_one_may_be_mended(d3, echo):
    ask = functools.partial(d3, "ask", ".", "--noul", "Red?", "-o", "out.csv", "--resume")
    Path("1.png").write_text("broken")
    shutil.copy(_sample.DEMO_IMAGE, "2.png")
    assert ask().status == 1
    shutil.copy(_sample.DEMO_IMAGE, "1.png")
    assert (ask().status, echo.media) == (0, [[["2.png"], []], [["1.png"], []]])
    Path("2.png").write_text("another")
    assert "the input (2.png) changed" in ask().err
    Path("3.png").touch()
    assert "the input changed" in ask().err


def test_an_evaluation_resumes(d3, echo):
    def figures(done):
        return {**json.loads(done.out), "latency_ms": None}

    evaluate = functools.partial(d3, "eval", *ASK, "--json")
    whole = figures(evaluate())
    echo.failures["a"] = BackendError("down")
    stopped(echo, evaluate)
    assert "the model or its options changed" in evaluate("--resume", "-m", "d3-flash").err
    for _ in "resumed", "finished already":
        assert (figures(evaluate("--resume")), echo.states) == (whole, ["a", *TEXTS[3:]])
    assert evaluate("--resume", "-m", "d3-flash").status == 0


@pytest.mark.parametrize(
    ("command", "status"),
    [(["eval"], 0), (["ask", "-o", "o.jsonl"], 0), (["ask", "-o", "o.csv"], 1)],
)
def test_a_full_disk_ends_only_a_journal_that_nothing_needs(d3, echo, monkeypatch, command, status):
    def append(journal, entry, usual=Journal._append):
        if entry.get("row") == 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        return usual(journal, entry)

    monkeypatch.setattr(Journal, "_append", append)
    done = d3(*command, *ASK)
    assert (done.status, done.err.count("No space")) == (status, 1)
    assert (echo.states == TEXTS, any(Path().glob(".*.journal"))) == (not status, bool(status))


def test_an_evaluation_needs_no_temporary_space_once_it_has_begun(d3, echo, monkeypatch):
    def append(spool, item, usual=Spool.append):
        if echo.states:
            raise D3Error("cannot write a temporary file")
        usual(spool, item)

    monkeypatch.setattr(Spool, "append", append)
    assert (d3("eval", *ASK).status, echo.states) == (0, TEXTS)


@pytest.mark.parametrize("command", [["eval"], ["ask", "-o", "rows.jsonl"]])
def test_a_cache_that_cannot_be_used_has_nothing_to_resume(d3, echo, monkeypatch, command):
    monkeypatch.setenv("D3_CACHE", "rows.csv")
    Path("rows.jsonl").touch()
    assert (d3(*command, *ASK, "--resume").status, echo.states) == (0, TEXTS)


class Crowd(EchoModel):
    """It answers no row after the fifth until four are waiting."""

    backend, system_one, _takes_many = "remote", EchoModel.system_one, True

    def __init__(self):
        super().__init__()
        self._in_flight, self._barrier = InFlight(texts=4, media=1), threading.Barrier(4)

    def submit(self, **request):
        def answer():
            if int(request["state"]) >= 5:
                self._barrier.wait(60)
            return self.system_one(**request)

        job = (worker := Worker("test")).submit(answer)
        worker.stop()
        return job


@pytest.mark.parametrize("command", [["ask", *ASK], ["eval", *ASK], ["ask", "-", "--noul", "?"]])
def test_a_server_gets_many_rows_at_once(d3, monkeypatch, pipe, command):
    monkeypatch.setattr("d3_apple._cli.options.ModelFlags.load", lambda _: Crowd())
    monkeypatch.setattr("d3_apple._cli.asking._PAUSE_SECONDS", 60)
    Path("rows.csv").write_text("text,label\n" + "".join(f"{n},yes\n" for n in range(13)))
    pipe("".join(f'{{"state": "{n}"}}\n' for n in range(13)).encode())
    assert d3(*command, "--model", URL).status == 0


@pytest.mark.parametrize("model", ["d3-edge", URL])
def test_a_writer_that_waits_for_each_answer_gets_it(d3, monkeypatch, model):
    monkeypatch.setattr("d3_apple._cli.options.ModelFlags.load", lambda _: Crowd())
    answers, waited = threading.Semaphore(0), []
    monkeypatch.setattr("d3_apple._cli.results.print_json", lambda _: answers.release())
    os.mkfifo("rows.jsonl")

    def converse():
        with Path("rows.jsonl").open("w") as fifo:
            for count in 2, 1, 1:
                print('{"state": "0"}\n' * count, end="", file=fifo, flush=True)
                waited.extend(answers.acquire(timeout=60) for _ in range(count))

    (writer := threading.Thread(target=converse, daemon=True)).start()
    assert d3("ask", "rows.jsonl", "--noul", "?", "--model", model).status == 0
    writer.join()
    assert waited == [True] * 4
