import doctest
import importlib
import re
import shlex
from pathlib import Path

import pytest

import jaxcal
from jaxcal.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        else:  # The demo and the installing commands have tests of their own.
            for command in re.findall(r"^jaxcal (?!demo)(.*)", code, re.MULTILINE):
                assert main(shlex.split(command, comments=True)) == 0


@pytest.mark.slow
def test_docstring_examples():
    runner = doctest.DocTestRunner()
    for name in jaxcal.__all__:
        for test in doctest.DocTestFinder().find(getattr(jaxcal, name), globs={"jaxcal": jaxcal}):
            runner.run(test)
    assert runner.tries > 20
    assert runner.failures == 0


@pytest.mark.parametrize(
    ("module", "page"),
    [("", "reference"), (".nnx", "reference"), (".sklearn", "scikit-learn"), (".plot", "plots")],
)
def test_every_public_name_has_a_reference(module, page):
    text = (ROOT / "docs" / f"{page}.md").read_text("utf-8")
    names = importlib.import_module(f"jaxcal{module}").__all__
    assert [name for name in names if not re.search(rf"[`.]{name}\b", text)] == []


def test_links_lead_somewhere():
    for page in PAGES:
        prose = BLOCK.sub("", page.read_text("utf-8"))
        for target in re.findall(r"\]\((?!http)([^)#]+)", prose):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
