"""The result of `assess`, and the forms that it takes."""

import copy
import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import jaxcal
from jaxcal._extras import needs
from jaxcal.report import _text
from jaxcal.report._json import Json
from jaxcal.report._rows import Rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Evidence(NamedTuple):
    """What the pictures are drawn from: forecasts as given, and cross-fitted after any fit."""

    before: Rows
    after: Rows | None


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What `assess` found. It prints as text, and shows itself as a page in a notebook.

    Attributes:
        calibrator: The fit that it advises, or None if it advises none.
        errors: Why each invalid model is so, by name.
    """

    _figures: Json
    _evidence: Evidence
    calibrator: "jaxcal.Calibrator | None"
    errors: "dict[str, jaxcal.InputError]"

    @property
    def verdict(self) -> str:
        """One sentence on the model, or on the best of several."""
        return str(self._figures["conclusion"]["headline"])

    @property
    def findings(self) -> list[str]:
        """The verdict for a program to read, such as `["overconfident", "shifted"]`."""
        return list(self._figures["conclusion"]["findings"])

    def to_dict(self) -> dict[str, Any]:
        """Every figure, as standard JSON: what `jaxcal report --json` prints."""
        return copy.deepcopy(self._figures)

    def updated(self, **entries: Any) -> Self:
        """A copy with these entries of `to_dict` replaced, such as the `inputs` of the page."""
        return dataclasses.replace(self, _figures=self._figures | entries)

    def to_html(self) -> str:
        """One page with no script and no outside request. It needs the `html` extra."""
        return self._page("page.html")

    def to_figure(self) -> "Figure":
        """The page's pictures as one matplotlib figure. It needs the `plot` extra."""
        with needs("plot"):
            from jaxcal.report import _pictures
        return _pictures.figure_of(self._figures, self._evidence)

    def __repr__(self) -> str:
        return _text.text_of(self._figures)

    def _repr_html_(self) -> str | None:
        try:
            return self._page("report.html")
        except ImportError:  # The notebook then shows the text.
            return None

    def _page(self, template: str) -> str:
        with needs("html"):
            import jinja2  # noqa: F401
            import matplotlib  # noqa: F401
        from jaxcal.report import _page

        return _page.render(template, self._figures, self._evidence)
