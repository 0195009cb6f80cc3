"""The manual's pages and the docstrings: their examples run, and nothing is left out."""

import doctest
import enum
import importlib
import inspect
import re
import shlex
from pathlib import Path

import pytest

import jaxcal
from jaxcal.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
SHOWN = re.compile(r"\n\n```output\n(.*?)^```", re.MULTILINE | re.DOTALL)
IMPORTS_FLAX = re.compile(r"^(from|import) (flax|clu)", re.MULTILINE)
NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
MODULES = [
    "jaxcal",
    "jaxcal.sklearn",
    "jaxcal.plot",
    "jaxcal.report",
    pytest.param("jaxcal.nnx", marks=pytest.mark.flax),
]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def pages_with_code():
    texts = {page: page.read_text("utf-8") for page in PAGES}
    return [
        pytest.param(page, marks=[pytest.mark.flax] if IMPORTS_FLAX.search(text) else [])
        for page, text in texts.items()
        if BLOCK.search(text)
    ]


def public(module):
    """The functions and classes that a module exports."""
    module = importlib.import_module(module)
    things = {name: getattr(module, name) for name in module.__all__}
    return {k: v for k, v in things.items() if inspect.isclass(v) or inspect.isroutine(v)}


def agrees(printed, shown):
    """Whether the words are the same, and each decimal is within 2 in its last or fourth place.

    Later places of float32 results differ between processors. "..." first stands for any start.
    """
    if shown.startswith("...\n"):
        shown = shown.removeprefix("...\n")
        printed = "".join(printed.splitlines(keepends=True)[-shown.count("\n") :])

    def near(found, expected):
        places = min(len(expected[1] or ".") - 1, 4)
        return abs(float(found[0]) - float(expected[0])) <= (2.01 * 10**-places if places else 0)

    return NUMBER.sub("#", printed).split() == NUMBER.sub("#", shown).split() and all(
        map(near, NUMBER.finditer(printed), NUMBER.finditer(shown))
    )


@pytest.fixture
def in_an_empty_folder(tmp_path, monkeypatch, own_methods):
    import matplotlib.pyplot as plt

    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.slow
@pytest.mark.usefixtures("in_an_empty_folder")
@pytest.mark.parametrize("page", pages_with_code(), ids=name_of)
def test_code_blocks_run(page, capsys):
    """A block marked `output` must be what the block before it prints."""
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        if language == "python":
            lines_above = "\n" * text.count("\n", 0, block.start(2))
            exec(compile(lines_above + code, page, "exec"), namespace)
        else:  # The demo and the installing commands have tests of their own.
            for command in re.findall(r"^jaxcal (?!demo)(.*)", code.replace("\\\n", ""), re.M):
                assert main(shlex.split(command, comments=True)) == 0, command
        printed = capsys.readouterr().out
        if shown := SHOWN.match(text, block.end()):
            assert agrees(printed, shown[1]), printed


@pytest.mark.slow
@pytest.mark.usefixtures("in_an_empty_folder")
@pytest.mark.parametrize("module", MODULES)
def test_docstring_examples(module):
    runner = doctest.DocTestRunner()
    for name, thing in public(module).items():
        for test in doctest.DocTestFinder().find(thing, name, False, globs={"jaxcal": jaxcal}):
            test.globs.update(public(module) if module != "jaxcal" else {})
            runner.run(test)
    assert runner.tries > 0
    assert runner.failures == 0


def section(docstring, title):
    found = re.search(rf"^{title}:\n(.*?)(?=^\S|\Z)", docstring, re.MULTILINE | re.DOTALL)
    return found[1] if found else ""


def gaps_in(thing):
    """What a public function's or class's docstring lacks."""
    docstring = inspect.cleandoc(thing.__doc__ or "")
    if not docstring:
        yield "a docstring"
    elif inspect.isroutine(thing):
        described = re.findall(r"^    \**(\w+):", section(docstring, "Args"), re.MULTILINE)
        signature = inspect.signature(thing)
        yield from (f"Args: {name}" for name in signature.parameters if name not in described)
        if signature.return_annotation not in (None, "None") and not section(docstring, "Returns"):
            yield "Returns"
        if ">>>" not in section(docstring, "Examples?"):
            yield "Example"
    elif issubclass(thing, tuple | dict):  # A result, whose example is its function's.
        described = section(docstring, "Attributes")
        yield from (f"Attributes: {x}" for x in thing.__annotations__ if f" {x}:" not in described)
    elif not issubclass(thing, enum.Enum | Warning) and not (
        section(docstring, "Args") or section(docstring, "Attributes")
    ):
        yield "Args or Attributes"


def test_the_checks_notice_faults():
    def terse(x, y) -> int:
        """Adds.

        Args:
            x: A number.
        """

    assert list(gaps_in(terse)) == ["Args: y", "Returns", "Example"]
    assert agrees("T =  1.48, 7 rows", "T = 1.47, 7 rows")
    for printed in ("T = 1.50, 7 rows", "T = 1.47, 8 rows", "T = nan, 7 rows", "T = -1.47, 7 rows"):
        assert not agrees(printed, "T = 1.47, 7 rows")


@pytest.mark.parametrize("module", MODULES)
def test_docstrings_stand_alone(module):
    gaps = {name: list(gaps_in(thing)) for name, thing in public(module).items()}
    assert not (lacking := {name: found for name, found in gaps.items() if found}), "\n".join(
        f"{name} lacks {', '.join(found)}" for name, found in lacking.items()
    )


@pytest.mark.parametrize("module", MODULES)
def test_the_reference_lists_every_public_name(module):
    text = (ROOT / "docs" / "reference.md").read_text("utf-8")
    prefix = re.escape(f"{module}.".removeprefix("jaxcal."))
    listed = re.findall(rf"^\| `{prefix}(\w+)` \|", text, re.MULTILINE)
    assert sorted(listed) == sorted(importlib.import_module(module).__all__)


def test_links_lead_somewhere():
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
        for target in re.findall(r"\]\((?!http)([^)#]+)", prose):
            assert (page.parent / target).exists(), f"{name_of(page)}: {target}"
