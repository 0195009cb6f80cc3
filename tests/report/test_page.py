"""The page, as text and in a browser."""

import base64
import html
import json
import os
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy.special import expit

from jaxcal.report import assess

SCRIPT = "<script>alert(1)</script>"
NAMES = ["$x$", "=1+1", "北京", '"><img src=x>', "{{ 7 * 7 }}"]
QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking"
QUIET += " --disable-component-update --disable-sync"
# The page forbids scripts, so a frame around it does the looking.
FRAME = """<!DOCTYPE html><meta charset="utf-8"><pre></pre>
<script>
function look(frame) {
  const page = frame.contentDocument, all = name => [...page.querySelectorAll(name)];
  document.querySelector("pre").textContent += JSON.stringify({
    spare: frame.clientWidth - page.documentElement.scrollWidth,
    pictures: all("img").map(x => x.naturalWidth > 0 && x.clientWidth),
    scripts: page.scripts.length,
    requests: frame.contentWindow.performance.getEntriesByType("resource").map(x => x.name),
    verdict: all("h1")[0].textContent,
    names: all("tbody th").map(x => x.textContent),
  }) + "\\n";
}
</script>
<iframe width="360" onload="look(this)" srcdoc="PAGE"></iframe>
<iframe width="1200" onload="look(this)" srcdoc="PAGE"></iframe>
"""


@pytest.fixture(scope="module")
def report():
    """Subgroups with the right slope, whose observed to expected runs from about 0.5 to 2.5."""
    rng = np.random.default_rng(0)
    z, site = rng.normal(-1.5, 1.5, 1000), np.arange(1000) % 5
    p = expit(z + np.array([1.6, 1.6, 1, 0, -1.4])[site])
    return assess(z + rng.logistic(size=1000) > 0, {SCRIPT: p}, by={"<b>": np.array(NAMES)[site]})


@pytest.fixture(scope="module")
def page(report):
    return report.to_html()


def test_the_verdict_comes_first_and_the_page_stands_alone(report, page):
    parts = ["<h1>", "<figure>", "<table>", "jaxcal 0.", "<dt>Seed</dt><dd>0</dd>"]
    assert sorted(parts, key=page.index) == parts
    assert html.escape(report.verdict) in page
    assert not re.search(r"<script|<b>|<img src=x|url\(|@import|(src|href)=\"(?!data:)", page)


def test_names_stay_text_in_the_pictures(page):
    encoded = re.findall(r"svg\+xml;base64,([^\"]+)", page)
    pictures = [ElementTree.fromstring(base64.b64decode(each)) for each in encoded]
    texts = [{x.text for x in each.iterfind(".//{*}text")} for each in pictures]
    assert {"As given", "Calibrated, cross-fitted"} <= texts[0]
    assert "Net benefit" in texts[1]
    assert {"Observed to expected", *NAMES} <= texts[2]


def test_the_picture_marks_the_subgroups_that_the_text_found(report):
    (ax,) = [x for x in report.to_figure().axes if x.get_xlabel() == "Observed to expected"]
    dots = [line for line in ax.lines if line.get_marker() == "o"]
    names = [label.get_text() for label in ax.get_yticklabels()]
    marked = {name for name, dot in zip(names, dots, strict=True) if dot.get_color() == "#d55e00"}
    assert marked == set(report.to_dict()["conclusion"]["subgroups"]) == {*NAMES} - {NAMES[3]}
    ratios = [dot.get_xdata()[0] for dot in dots]
    assert min(ratios) < 0.6 < 2 < max(ratios)


def test_a_notebook_gets_styles_that_reach_nothing_else(report):
    fragment = report._repr_html_()
    assert "<body" not in fragment
    styles = re.sub(r"/\*.*?\*/|@media[^{]*\{", "", fragment.split("</style>")[0][7:])
    assert all(x.strip().startswith(".jaxcal-report") for x in re.findall(r"([^{}]+)\{", styles))


def test_without_the_extra_a_notebook_gets_text(report, monkeypatch):
    monkeypatch.setitem(sys.modules, "jinja2", None)
    assert report._repr_html_() is None
    with pytest.raises(ModuleNotFoundError, match="'html' extra"):
        report.to_html()


@pytest.mark.slow
def test_in_a_browser_on_a_phone_and_a_desk(report, page, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    (frame := tmp_path / "frame.html").write_text(FRAME.replace("PAGE", html.escape(page)), "utf-8")
    flags = ["--headless", *QUIET.split(), f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *flags, "--dump-dom", frame.as_uri()]
    shown = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=180, check=True)
    lines = html.unescape(re.search(r"<pre>(.*?)</pre>", shown.stdout, re.DOTALL)[1]).splitlines()
    assert len(lines) == 2
    for seen in map(json.loads, lines):
        assert (seen["scripts"], seen["requests"], seen["verdict"]) == (0, [], report.verdict)
        assert seen["spare"] >= 0
        assert len(seen["pictures"]) == 4
        assert min(seen["pictures"]) > 300
        assert set(NAMES) <= set(seen["names"])
