"""A model for tests of rows: it is instant, keeps what it was asked, and fails when told to."""

import csv
from pathlib import Path

from d3_apple import Model
from d3_apple._core.limits import Limits
from d3_apple._core.questions import as_text, make_answer, parse_question


class EchoModel(Model):
    """The option that the state names gets 0.75 of two; a noul's is "true" if it says "yes"."""

    name = backend = "echo"

    def __init__(self):
        self.states, self.media, self.failures = [], [], {}
        self._traits = {"name": self.name}

    def system_one(self, state=None, questions=None, images=None, videos=None):
        if error := self.failures.get(text := as_text(state)):
            raise error
        self.states.append(state)
        self.media.append([[Path(item).name for item in items] for items in (images, videos)])
        answers = {}
        for key, given in questions.items():
            question = parse_question(given, Limits())
            names = ("\0", "yes") if question.type == "noul" else question.options
            weights = [3 if name in text else 1 for name in names]
            answers[key] = make_answer(question, weights)
        return {"model": self.name, "answers": answers, "usage": {}}

    def close(self):
        pass


def read_table(name):
    """An output's rows, header first, as other programs' readers find them."""
    if name.endswith(".xlsx"):
        import openpyxl

        return [list(row) for row in openpyxl.load_workbook(name).active.values]
    if name.endswith(".parquet"):
        import pyarrow.parquet

        table = pyarrow.parquet.read_table(name)
        return [table.column_names, *(list(row.values()) for row in table.to_pylist())]
    with Path(name).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file, delimiter="\t" if name.endswith(".tsv") else ","))
