import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import jaxcal

PACKAGE = Path(jaxcal.__file__).parent
LAYERS = ["base", "inputs", "passes", "solvers", "resampling", "protocol", "calibrators"]
LAYERS += ["metrics", "decisions", "storage", "selection", "training"]


def test_imports_go_one_way():
    for file in PACKAGE.rglob("*.py"):
        parts = file.relative_to(PACKAGE).parts
        imported = set(
            re.findall(r"^\s*(?:from|import) (jaxcal\S*|\.\S*)", file.read_text("utf-8"), re.M)
        )
        if parts[0] == "_src" and len(parts) > 2:
            allowed = tuple(f"jaxcal._src.{x}" for x in LAYERS[: LAYERS.index(parts[1]) + 1])
            assert all(name.startswith((*allowed, "jaxcal._files")) for name in imported), file
        elif parts not in [
            ("__init__.py",),
            ("_pickled.py",),
            ("_src", "__init__.py"),
            ("_src", "public.py"),
        ]:
            assert not any("_src" in name for name in imported), file


def test_there_is_no_hidden_state():
    hidden = re.compile(r"contextvars|^\s*global |meta_path|vars\(\w+\)[\[.]|clear_caches", re.M)
    assert not [file for file in PACKAGE.rglob("*.py") if hidden.search(file.read_text("utf-8"))]


def test_no_extra_is_loaded_and_a_missing_one_is_named():
    program = """
import importlib, sys, jaxcal
assert not {"sklearn", "matplotlib", "flax", "pandas", "torch"} & set(sys.modules)
sys.modules.update(sklearn=None, matplotlib=None, flax=None)
for extra in ("sklearn", "plot", "nnx"):
    try:
        importlib.import_module("jaxcal." + extra)
    except ImportError as error:
        print(error)
"""
    output = subprocess.check_output([sys.executable, "-c", program], cwd=PACKAGE.parent, text=True)
    assert re.findall(r"\.\[(\w+)\]", output) == ["sklearn", "plot", "nnx"]


def test_a_flax_that_cannot_import_says_what_to_install(tmp_path, monkeypatch):
    (tmp_path / "flax.py").write_text("from jax._src.tree_util import a_name_that_was_removed")
    monkeypatch.syspath_prepend(tmp_path)
    for module in ("flax", "jaxcal.nnx"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    with pytest.raises(
        ImportError, match=r'do not work together.*pip install "\.\[nnx\]"'
    ) as caught:
        importlib.import_module("jaxcal.nnx")
    assert "a_name_that_was_removed" in str(caught.value.__cause__)
