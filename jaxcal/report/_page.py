"""A report as HTML, with its pictures inside it."""

import base64
import io
import warnings
from typing import Any

import jinja2
import markupsafe
import matplotlib

from jaxcal._text import printable
from jaxcal.report import _pictures, _tables
from jaxcal.report._json import Json
from jaxcal.report._report import Evidence

# The browser draws the text, so that it has every script's letters. The salt fixes the ids.
_SVG: Any = {"svg.fonttype": "none", "svg.hashsalt": "jaxcal"}


def render(template: str, report: Json, evidence: Evidence) -> str:
    """Fills a template. Every value is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxcal.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(
        report=report,
        close=report["conclusion"],
        size=_tables.size_of(report),
        tables=_tables.tables_of(report),
        pictures=[(each, _address(each)) for each in _pictures.pictures_of(report, evidence)],
    )


def _shown(value: Any) -> Any:
    return value if isinstance(value, markupsafe.Markup) else printable(str(value))


def _address(picture: _pictures.Picture) -> str:
    drawn = io.BytesIO()
    with matplotlib.rc_context(_SVG), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        picture.alone().savefig(drawn, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(drawn.getvalue()).decode()}"
