"""Each program in examples/ has a test of its name, here or beside the server that it needs."""

import ast
import json
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from d3_apple import _sample
from d3_apple._service.config import read_config
from d3_apple._service.outputs.topics import Topics, discovery
from support.watching import changes

EXAMPLES = Path(__file__).parents[2] / "examples"
NEEDS_A_SERVER = {"ask_server"}  # run by server/test_clients.py


@pytest.fixture
def run(request, monkeypatch, capsys):
    """`run(*arguments)` gives the lines that the test's own example prints."""
    program = EXAMPLES / f"{request.node.name.removeprefix('test_')}.py"

    def lines(*arguments):
        monkeypatch.setattr(sys, "argv", [program.name, *map(str, arguments)])
        runpy.run_path(str(program), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return lines


def test_no_example_goes_unrun():
    names = {program.stem for program in EXAMPLES.glob("*.py")} - NEEDS_A_SERVER
    assert [name for name in names if f"test_{name}" not in globals()] == []


def test_quickstart(run):
    promised = (EXAMPLES / "quickstart.py").read_text().rpartition("# ")[2]
    (printed,) = run()
    assert float(printed) == pytest.approx(float(promised), abs=0.015)  # 16 bits may round apart


def test_published_port(run, d3, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(_sample.DEMO_VIDEO.parent / "model", "d3-edge")  # wins over the name
    shutil.copy(_sample.DEMO_VIDEO, "door.mp4")
    assert d3("convert", "mlx", "d3-edge", "--output", "mlx/d3-edge").status == 0
    (response,) = map(ast.literal_eval, run())
    assert 0 <= response["answers"]["open"]["noul"] <= 1


def test_ask_text(run):
    team, mood = run()
    assert team == "team: billing"
    assert float(mood.removeprefix("mood: ")) > 1.5


def test_decide(run):
    team, rest = run()
    assert team.startswith("billing (")
    assert re.fullmatch(r"refund: True; mood: (1\.[6-9]|2\.0) of 2", rest)


def test_ask_image(run):
    (response,) = map(ast.literal_eval, run())
    assert response["answers"]["colour"]["choice"] == "red"


def test_watch_camera(run):
    events = [ast.literal_eval(line) for line in run(EXAMPLES / "eval" / "visits.mp4")]
    assert changes(events) == ["start", "end"] * 3


def test_watch_frames(run):
    assert changes([ast.literal_eval(line) for line in run()]) == ["start", "end"]


def test_the_site_loads_with_its_recipes_variables_and_has_the_automations_entity(monkeypatch):
    recipe = (EXAMPLES.parent / "docs/recipes/notify-a-phone.md").read_text()
    for name in re.findall(r" ([A-Z_]+)=", recipe):
        monkeypatch.setenv(name, "secret")
    config = read_config(EXAMPLES / "site.toml")
    assert config.outputs.keys() == {"dashboard", "mqtt", "ntfy"}
    (camera,) = config.cameras.values()
    entities = set()
    for topic, text in discovery("ha", Topics("site"), camera.name, tuple(camera.rules)).items():
        entity = json.loads(text)  # Home Assistant joins the device's name and the entity's.
        entities.add(f"{topic.split('/')[1]}.{entity['device']['name']}_{entity['name']}")
    automation = yaml.safe_load(re.search(r"```yaml\n(.*?)```", recipe, re.DOTALL)[1])
    assert automation["triggers"][0]["entity_id"] in entities


def test_the_spreadsheet_recipe(d3, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(EXAMPLES / "tables", tmp_path / "tables"))
    recipe = (EXAMPLES.parent / "docs/recipes/sort-a-spreadsheet.md").read_text()
    asked, scored = (d3(*shlex.split(line)) for line in re.findall("(?m)^d3 (.*)", recipe))
    assert "team: 2 billing, 1 shipping, 1 technical" in asked.err
    assert "4 of 4 decisions" in scored.out
