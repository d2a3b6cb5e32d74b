import re
from pathlib import Path

import pytest

import d3_apple

ROOT = Path(__file__).parents[2]
RECIPES = sorted(ROOT.glob("docs/recipes/*.md"))
MANUAL = [*sorted(ROOT.glob("docs/*.md")), *RECIPES]
PAGES = [ROOT / "README.md", *MANUAL, *sorted(ROOT.glob("ml*/README.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def python_blocks(page):
    return re.findall(r"```py\w*\n(.*?)```", page.read_text(), re.DOTALL)


def without_docstring(example):
    return example.read_text().partition('"""\n\n')[2]


@each_page
def test_every_python_block_is_an_example(page):
    """That puts it under the mypy run of `make lint`, and under test_examples.py."""
    programs = [without_docstring(example) for example in ROOT.glob("examples/*.py")]
    for block in python_blocks(page):
        assert block in programs, "show a file of examples/ whole, from below its docstring"


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: recipe.name)
def test_a_recipe_shows_the_example_that_it_links(recipe):
    links = re.findall(r"\]\(([^)]*\.py)\)", text := recipe.read_text())
    others = re.findall(r"\]\(([^)]*\.(yaml|toml|swift))\)", text)
    assert links or others
    for file, language in others:
        assert f"```{language}\n{(recipe.parent / file).read_text()}```" in text
    assert python_blocks(recipe) == [without_docstring(recipe.parent / link) for link in links]


def test_the_readme_links_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in MANUAL if f"]({page.relative_to(ROOT)}" not in readme] == []


def test_every_public_name_exists_and_is_in_the_reference():
    reference = (ROOT / "docs/api.md").read_text()
    for name in d3_apple.__all__:
        assert getattr(d3_apple, name)
        assert re.search(rf"`{name}\b", reference), name


@each_page
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
