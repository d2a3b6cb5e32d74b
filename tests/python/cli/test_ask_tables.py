import datetime
import functools
import json
import shutil
from decimal import Decimal
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
import xlsxwriter

from d3_apple import _sample
from d3_apple._tools.tables.writing import table_writer
from support.echo import read_table

CLEAN = 'id,text\n007,"yes, late\nagain"\n-5,=no\n'
ANSWERED = [
    ["id", "text", "noul1", "error"],
    ["007", "yes, late\nagain", "0.75", ""],
    ["-5", "'=no", "0.5", ""],
]
TEXT, OUT = ("--column", "text"), ("-o", "out.csv")


@pytest.fixture
def ask(d3, echo):
    return functools.partial(d3, "ask", "--noul", "Late?")


def save(content, name="rows.csv"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


@pytest.mark.parametrize("column", [TEXT, ()])
@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.encode("utf-16"),
        'id;text\r\n007;"yes, late\nagain"\r\n-5;=no',
        'sep=|\nid|text\n007|"yes, late\nagain"\n-5|=no\n',
        'id\ttext\r007\t"yes, late\nagain"\r-5\t=no\r',
        'id, text\n007, "yes, late\nagain"\n-5, =no\n',
        f"Tickets\n\n{CLEAN}",
        f"```csv\n{CLEAN}```\n",
        f"Tickets,\n,\n{CLEAN},\n\n",
        'Tickets, March\nid;text\n007;"yes, late\nagain"\n;\n-5;=no\n',
        ',id,text,\n,007,"yes, late\nagain",\n,-5,=no,\n',
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(ask, echo, content, column):
    assert ask(save(content), *column, *OUT).status == 0
    assert read_table("out.csv") == ANSWERED
    assert echo.states[1] == ("=no" if column else {"id": "-5", "text": "=no"})


@pytest.mark.parametrize(
    ("content", "flags", "states"),
    [
        ("ID, Text \n1,a\n", ["--column", "id", *TEXT], [{"id": "1", "text": "a"}]),
        ('text\nHello, you\nno\n"a, ""b"""\nc;d\n', TEXT, ["Hello, you", "no", 'a, "b"', "c;d"]),
        ("text\nHello, you\nLate, again\n", [], [{"text": "Hello, you"}, {"text": "Late, again"}]),
        ("Title\ntext\na\n", TEXT, ["a"]),
        (",text\n0,a\n", [], [{"column 1": "0", "text": "a"}]),
        ("a,a,a_2\n1,2,3\n", [], [{"a": "1", "a_3": "2", "a_2": "3"}]),
        ("TEXT,A,a\n1,2,3\n", [], [{"text": "1", "A": "2", "a": "3"}]),
        ("a,a\n1,2\n", ["--column", "2"], ["2"]),
        ("id;sum\n1;2,5\n2;3,5\n", [], [{"id": "1", "sum": "2,5"}, {"id": "2", "sum": "3,5"}]),
        ('id\ttext\n1\t"Hi" he said\n', TEXT, ['"Hi" he said']),
        ('text,id\n"a\r\nb"\n', TEXT, ["a\nb"]),
        ("text\nsee a.png\n", TEXT, ["see a.png"]),
        ('{"text": "a", "n": 1}\n{"text": "b"}\n', TEXT, ["a", "b"]),
        pytest.param(f"text\n{'a' * 200_000}\n", TEXT, ["a" * 200_000], id="huge"),
    ],
)
def test_what_a_row_asks_about(ask, echo, content, flags, states):
    assert (ask(save(content), *flags).status, echo.states) == (0, states)


@pytest.mark.parametrize(
    ("content", "flags", "words"),
    [
        ("text\ncafé\n".encode("cp1252"), [], "rows.csv, line 2: this is not UTF-8"),
        ('id,text\n1,"open\n2,b\n', [], "line 2: a cell opens with a double quote"),
        (CLEAN, ["--column", "txet"], "did you mean 'text'?"),
        (CLEAN, ["--column", "id,text"], "give the flag once for each column"),
        (f"\n{CLEAN}", ["--header", "1"], "--header names line 1, which is empty"),
        (CLEAN, ["--header", "9"], "is empty from line 9 on"),
        ('{"state": "a"}\n', ["--header", "0"], "--header is for CSV"),
        (CLEAN, ["--column", "body"], "the header has 'id', 'text'"),
        ("a,a\n1,2\n", ["--column", "a"], "give its number, 1 or 2"),
        ("id,text\n", [], "is empty"),
        ("\n,,\n", [], "is empty"),
        (b"PK\x03\x04\xff", [], "ends in .xlsx"),
        (CLEAN, ["--state", "a"], "would replace each row's text"),
        (CLEAN, ["--score", "How?", "0,1,2,3,4,5,6,7,8,9,10"], "question 'score1'"),
        (CLEAN, ["-o", "rows.csv"], "would overwrite"),
        (CLEAN, ["-o", "out.xls"], "name it .xlsx"),
        (CLEAN, ["--resume"], "name it with --output"),
        (CLEAN, ["rows.csv"], "give one table"),
        (CLEAN, ["--noul", "Is", "it", "late?"], "quote questions"),
        pytest.param(f"a\n{'a' * 40_000}\n", ["-o", "o.xlsx"], "line 2: a cell is over", id="huge"),
    ],
)
def test_a_mistake_takes_one_line_and_asks_nothing(ask, echo, content, flags, words):
    done = ask(save(content), *flags)
    [line] = done.err.splitlines()
    assert done.status and words in line
    assert (echo.states, [path.name for path in Path().iterdir()]) == ([], ["rows.csv"])


ROWS = "T-1,I was charged twice.\nT-2,It is late.\n"
TEXTS = "Hello, it is late.\nI was charged twice.\n"


@pytest.mark.parametrize(
    ("content", "flags", "header", "warning"),
    [
        (f"Tickets, March\n\nid,text\n{ROWS}", [], ["id", "text"], "line 3 is"),
        (f"Report\nExported 2026-01-01, 10:00\nid,text\n{ROWS}", [], ["id", "text"], "line 3 is"),
        (f"Report,\nExported,2026-01-01\nid,text\n{ROWS}", [], ["id", "text"], "line 3 is"),
        (f"Tickets\n\ntext\n{TEXTS}", [], ["text"], "line 3 is"),
        (f"id,text\n\n{ROWS}", [], ["id", "text"], None),
        (f"Order no.,What can we do for you on this day?\n{ROWS}", [], ["Order no."], None),
        (f"T-0,Where is my parcel now.\n{ROWS}", [], ["T-0"], "looks like data; --header"),
        (f"a,b\nid,text\n{ROWS}", ["--header", "2"], ["id", "text"], None),
        (ROWS, ["--header", "0"], ["column 1", "column 2", "noul1"], None),
        (TEXTS, ["--header", "0"], ["column 1", "noul1"], None),
    ],
)
def test_the_header_is_found_or_given_and_a_guess_is_said(ask, content, flags, header, warning):
    done = ask(save(content), *flags, *OUT)
    found, *rows = read_table("out.csv")
    assert (done.status, found[: len(header)], len(rows)) == (0, header, 2)
    assert warning in done.err if warning else "warning" not in done.err


def test_empty_cells_and_a_misspelt_ending_are_said(ask):
    done = ask(save("id,text\n1,\n2,a\n3, \n"), *TEXT, "-o", "out.xslx")
    assert "2 rows were empty" in done.err and "out.xslx will hold JSON Lines" in done.err
    assert "JSON Lines" not in ask("rows.csv", "-o", "out.jsonl").err


def test_a_workbooks_shared_text_and_long_numbers_come_back(ask, echo):
    with xlsxwriter.Workbook("in.xlsx") as book:
        (sheet := book.add_worksheet()).write_row("A1", ["a_x000A_ x005F_\r", 1234567890123456])
        sheet.write_rich_string("C1", "half ", book.add_format({"bold": True}), "bold")
    assert ask("in.xlsx", "--header", "0", "-o", "out.xlsx").status == 0
    assert [*echo.states[0].values()] == ["a_x000A_ x005F_\n", "1234567890123456", "half bold"]
    assert openpyxl.load_workbook("out.xlsx").active["B2"].value == 1234567890123456


@pytest.mark.parametrize("output", ["csv", "tsv", "xlsx", "parquet"])
@pytest.mark.parametrize("source", ["tsv", "xlsx", "parquet"])
def test_every_format_to_every_other(ask, echo, source, output):
    rows = [["007", "yes\x01_x000A_"], ["-5", "=no"]]
    with table_writer(Path(f"in.{source}"), ["id", "text"]) as write:
        for row in rows:
            write(row)
    assert ask(f"in.{source}", *TEXT, "-o", f"out.{output}").status == 0
    assert ask(f"out.{output}", *TEXT, "-o", "again.csv").status == 0
    assert echo.states == [text for _, text in rows] * 2
    assert read_table("again.csv") == [
        ["id", "text", "noul1", "error", "noul1_2", "error_2"],
        [*rows[0], "0.75", "", "0.75", ""],
        ["-5", "'=no", "0.5", "", "0.5", ""],
    ]


def test_columns_come_in_order_and_a_failed_row_keeps_its_cells(ask):
    save("team: {type: choice, criteria: [+b, confidence]}\n=q: Is it so?\n", "q.yaml")
    rows = save("id,text\n1,+b high\n2,a,b\n")
    done = ask(rows, *TEXT, "--questions", "q.yaml", "--score", "How?", "low,high", *OUT)
    first, second = (
        dict(zip(read_table("out.csv")[0], row, strict=True)) for row in read_table("out.csv")[1:]
    )
    assert list(first) == [
        *("id", "text", "", "team", "'=q", "noul1", "score1"),
        *("team.confidence", "team.+b", "team.confidence_2"),
        *("score1.level", "score1.confidence", "score1.low", "score1.high", "error"),
    ]
    found = [first[name] for name in ("team", "team.+b", "score1", "score1.level")]
    assert found == ["'+b", "0.75", "0.75", "high"]
    assert (second["text"], second[""], second["team"]) == ("a", "b", "")
    assert second["error"].startswith("this row has 3 cells but the header 2")
    assert (done.status, done.err.splitlines()[-6:]) == (
        1,
        [
            *("d3: team: 1 +b", "d3: =q: 1 yes", "d3: noul1: 1 yes", "d3: score1: 1 high"),
            "d3: 1 failed: this row has 3 cells but the header 2 (1)",
            "d3: 1 of 2 rows answered in full",
        ],
    )


def test_an_unknown_type_of_answer_gets_columns_too(ask, echo):
    answers = {"noul1": {"type": "box", "box": {"top": 0.5}}, "t": {"type": "new", "new": [1]}}
    echo.system_one = lambda *_, **__: {"answers": answers}
    assert ask(save("a\n1\n"), *OUT).status == 0
    assert read_table("out.csv") == [
        ["a", "noul1", "t", "noul1.top", "error"],
        ["1", '{"top": 0.5}', "[1]", "0.5", ""],
    ]


def test_a_byte_order_mark_and_line_breaks_come_back(ask):
    ask(save('\ufefftext\r\n"é\r\nb"\r\n'), *OUT)
    assert Path("out.csv").read_bytes().startswith('\ufefftext,noul1,error\r\n"é\r\nb",'.encode())


def test_a_workbook_as_people_make_it(ask, echo):
    with xlsxwriter.Workbook("in.xlsx") as book:
        book.add_worksheet("Notes").write("A1", "Read me")
        sheet = book.add_worksheet("Tickets")
        sheet.merge_range("B1:E1", "March", book.add_format())
        sheet.write_row("B3", ["zip", "day", "sum", "Text"])
        sheet.write("B4", 42, book.add_format({"num_format": "00000"}))
        sheet.write("C4", datetime.date(2026, 3, 1), book.add_format({"num_format": "d/m/yy"}))
        sheet.write_formula("D4", "=1+1.5", None, 2.5)
        sheet.write_string("E4", "=yes")
        sheet.write_blank("F4", None, book.add_format({"bold": True}))
    done = ask("in.xlsx", *TEXT, "-o", "out.xlsx")
    assert "only the sheet 'Tickets' is read; --sheet picks 'Notes'" in done.err
    cells = openpyxl.load_workbook("out.xlsx").active[2]
    assert [c.value for c in cells] == [42, datetime.datetime(2026, 3, 1), 2.5, "=yes", 0.75, None]
    assert [cell.number_format for cell in cells[:2]] == ["00000", "d/m/yy"]
    ask("in.xlsx", *OUT)
    assert read_table("out.csv")[1][:4] == ["00042", "2026-03-01", "2.5", "'=yes"]
    assert echo.states[1] == {"zip": "00042", "day": "2026-03-01", "sum": "2.5", "text": "=yes"}
    assert "is empty" in ask("in.xlsx", "--sheet", "notes").err
    assert "it has 'Notes', 'Tickets'" in ask("in.xlsx", "--sheet", "May").err
    assert "is damaged" in ask(save("text", "bad.xlsx")).err


def test_a_formula_without_a_value_costs_its_row(ask, echo):
    book = openpyxl.Workbook()
    for row in ["text"], ["=A3"], ["b"]:
        book.active.append(row)
    book.save("in.xlsx")
    assert "in.xlsx, row 2: the formula =A3 has no value" in ask("in.xlsx", *OUT).err
    assert (echo.states, read_table("out.csv")[1][0]) == ([{"text": "b"}], "'=A3")


def test_parquet_types_come_back(ask):
    columns = {
        "text": pyarrow.array(["a", "b"]).dictionary_encode(),
        "small": pyarrow.array([1, None], "int8"),
        "price": [Decimal("1.50"), None],
        "at": pyarrow.array([1, 2], pyarrow.timestamp("ns", "UTC")),
        "nested": [{"a": [1]}, None],
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), "in.parquet", row_group_size=1)
    assert ask("in.parquet", "-o", "out.parquet").status == 0
    given, found = map(pyarrow.parquet.read_table, ("in.parquet", "out.parquet"))
    assert found.select(list(columns)).schema == given.schema
    assert found.select(list(columns)[1:]).equals(given.drop_columns("text"))
    assert found["noul1"].to_pylist() == [0.5, 0.5]


def test_requests_become_a_table_and_a_table_json(ask, d3):
    ask(save('{"id": 1, "state": "yes"}\n{\n{"state": {"a": 1}}\n', "in.jsonl"), *OUT)
    assert [row[:4] for row in read_table("out.csv")] == [
        ["line", "id", "state", "noul1"],
        ["1", "1", "yes", "0.75"],
        ["2", "", "", ""],
        ["3", "", '{"a": 1}', "0.5"],
    ]
    ask("--state", "yes", *OUT)
    assert read_table("out.csv")[1] == ["1", "yes", "0.75", ""]
    last = json.loads(ask(save(CLEAN)).out.splitlines()[-1])
    assert [last[key] for key in ("line", "id", "row")] == [4, "-5", {"id": "-5", "text": "=no"}]
    own = d3("ask", save('note,state,questions\nx,yes,"{""q"": {""type"": ""noul""}}"\n'))
    assert json.loads(own.out)["answers"]["q"]["noul"] == 0.75


@pytest.mark.parametrize(
    ("content", "flags", "states"),
    [
        ("id,text\n1,a\n", [], [{"id": "1", "text": "a"}]),
        ("Title\n\nid;text\n1;a\n", ["-"], [{"id": "1", "text": "a"}]),
        ("text\na\nb\n", TEXT, ["a", "b"]),
        ("text\na\n", OUT, [{"text": "a"}]),
        ("Dear Sir,\nIt is late, again.\nBye\n", OUT, ["Dear Sir,\nIt is late, again.\nBye"]),
        (TEXTS, ["--header", "0", "--column", "1"], TEXTS.splitlines()),
        ("#,text\n1,a\n", [], [{"#": "1", "text": "a"}]),
        ("[urgent] One line.\n", OUT, ["[urgent] One line."]),
        ("id,text\n1,a\n", ["--state-file", "-"], ["id,text\n1,a"]),
        ("Hi,\r\nit is late, again\r\n", [], ["Hi,\nit is late, again"]),
        ('{"state": "a"}\n{"state": "b"}\n', [], ['{"state": "a"}\n{"state": "b"}']),
        ("state: |\n  a,b\n  1,2\n", ["-"], ["a,b\n1,2\n"]),
    ],
)
def test_what_is_piped_in(ask, echo, pipe, content, flags, states):
    pipe(content.encode())
    assert (ask(*flags).status, echo.states) == (0, states)


@pytest.mark.parametrize("content", ["a,b\n1,2\n3\n", "a,b (h:m)\n1,2\n", "1,on\n2,off\n"])
def test_a_pipe_that_may_be_a_table_stays_one_text_and_says_so(ask, echo, pipe, content):
    pipe(content.encode())
    assert ("taken as one text" in ask().err, echo.states) == (True, [content[:-1]])


def test_what_is_redirected_in_is_not_overwritten(ask, pipe):
    pipe(CLEAN.encode())
    assert "would overwrite" in ask("-o", "piped").err


@pytest.fixture
def media():
    Path("in").mkdir()
    for name in ("in/2.png", "in/._2.png"):
        shutil.copy(_sample.DEMO_IMAGE, name)
    shutil.copy(_sample.DEMO_VIDEO, "in/10.mp4")
    Path("in/1.jpg").write_text("broken")


@pytest.mark.parametrize("names", [["in"], ["in/*"], ["in/1.jpg", "in/._2.png", "in/2.png", "in"]])
def test_a_folder_has_a_row_for_each_file(ask, echo, media, names):
    done = ask(*names, *OUT)
    rows = read_table("out.csv")
    assert [row[:2] for row in rows] == [
        *(["file", "noul1"], ["in/1.jpg", ""], ["in/2.png", "0.5"], ["in/10.mp4", "0.5"])
    ]
    assert (done.status, bool(rows[1][2]), done.err.startswith("d3: in/1.jpg: ")) == (1, True, True)
    assert echo.media == [[["2.png"], []], [[], ["10.mp4"]]]
    assert json.loads(ask("in/2.png").out)["file"] == "in/2.png"


@pytest.mark.parametrize(
    ("flags", "state"),
    [([], {"text": "a"}), (["--column", "file"], None), ([*TEXT, "--column", "file"], "a")],
)
def test_a_column_of_paths_is_media_beside_its_table(ask, echo, media, flags, state):
    assert ask(save("text,file\na,2.png\nb,10.mp4\nc,\n", "in/rows.csv"), *flags).status == 0
    assert (echo.states[0], echo.media) == (state, [[["2.png"], []], [[], ["10.mp4"]], [[], []]])


def test_paths_that_lead_nowhere_are_not_asked_about_in_silence(ask, echo):
    rows = save("file\nhttp://127.0.0.1:9/a.png\n")
    assert "the column 'file' is read as text" in ask(rows).err
    assert "no such file" in ask(save("file\na.png\n"), "--column", "file").err


def test_the_real_model_gives_a_row_the_answer_that_it_gives_its_text(d3, tiny, tiny_model):
    flags = "--model", tiny(), "--dtype", "float32", "--noul", "Late?"
    assert d3("ask", save(CLEAN), *TEXT, *flags, *OUT).status == 0
    question = {"q": {"type": "noul", "instructions": "Late?"}}
    for text, row in zip(["yes, late\nagain", "=no"], read_table("out.csv")[1:], strict=True):
        alone = tiny_model.system_one(text, question)["answers"]["q"]["noul"]
        assert float(row[2]) == pytest.approx(alone, abs=1e-4)


@pytest.mark.parametrize("command", [["eval", "--json"], ["calibrate", "--json", "-o", "c.json"]])
@pytest.mark.parametrize(
    ("name", "flags"), [("Truth", ["--label", "truth"]), ("x", ["--label", "late=x"]), ("Late", [])]
)
def test_labels_come_from_a_column_that_the_model_never_sees(d3, echo, command, name, flags):
    save("late: Is it late?", "q.yaml")
    rows = save(f"text;{name}\nyes;TRUE\nyes 2;0\nunlabelled;\n")
    done = d3(*command, rows, "--questions", "q.yaml", *flags)
    assert (done.status, echo.states) == (0, [{"text": "yes"}, {"text": "yes 2"}])
    if command[0] == "eval":
        assert [json.loads(done.out)[key] for key in ("right", "wrong", "unlabelled")] == [1, 1, 1]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--noul", "?"], "name the column of labels with --label COLUMN"),
        (["--noul", "?", "--noul", "?", "--label", "id"], "write ID=COLUMN, with one of noul1"),
        (["--noul", "?", "--label", "text", *TEXT], "holds labels"),
        (["--label", "id"], "--label needs a question"),
    ],
)
def test_mistakes_about_labels(d3, echo, flags, words):
    assert words in d3("eval", save(CLEAN), *flags).err
