"""The examples and the manual's Python run as written."""

import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
import typer
from samples import class_folders, picture, save, scene

from morphtransformer import cli
from morphtransformer.training import recipes

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    ("example", "figure", "least", "most"),
    [
        ("learn_an_element", "error", 0, 0.02),
        ("drop_in_layer", "accuracy", 0.95, 1),
        ("train_from_python", "accuracy", 0.9, 1),
    ],
)
def test_examples(example, figure, least, most):
    assert least <= runpy.run_path(str(ROOT / f"examples/{example}.py"))[figure] <= most


def test_the_example_that_draws(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pictures = runpy.run_path(str(ROOT / "examples/draw_flat_operations.py"))["pictures"]
    assert len({np.asarray(each, float).tobytes() for each in pictures.values()}) == 12
    assert (tmp_path / "flat.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python") and page.name != "serving.md"], ids=lambda page: page.name
)
def test_python_snippets(page, tmp_path, monkeypatch, no_report):
    """That of `serving.md` is run by the test of `export`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(recipes, "_MOST_EPOCHS", 1)
    class_folders(tmp_path / "photos")
    save(tmp_path / "new.jpg", picture(0, 99))
    for name, array in zip(("cube", "map"), scene(30), strict=True):
        np.save(name, array)
    names = {}
    for block in blocks(page, "python"):
        exec(block, names)
    assert len(names) > 2


def test_the_manuals_commands_parse_and_its_links_resolve():
    commands = typer.main.get_command(cli.app).commands
    for page in PAGES:
        for line in re.findall(r"\bmorphtransformer ([a-z]+ .*)", "".join(blocks(page, "sh"))):
            name, *arguments = shlex.split(line, comments=True)
            assert commands[name].make_context(name, arguments).params
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page, target)
