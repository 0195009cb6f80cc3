import importlib
import io
import itertools
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from matplotlib import pyplot as plt
from scipy import special, stats

import jaxcal
from jaxcal import plot

NAN = np.nan
EDGES = np.linspace(0, 1, 5)
CURVE = jaxcal.ReliabilityCurve(
    np.array([0.1, NAN, 0.6, 0.9]), np.array([0, NAN, 0.5, 0.8]), np.array([4, 0, 10, 50]), EDGES
)
PARTS = {
    "total_loss": np.array([0.9, 0.6, NAN, 0.7, 0.8]),
    "refinement_loss": np.array([0.8, 0.55, NAN, 0.5, 0.52]),
}
AWKWARD = r"_cost $\nosuchcommand$"


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture
def validation():
    """The fields that the results of `cross_validate` and `select_checkpoint` share."""
    return SimpleNamespace(
        best=2,
        cv_loss=1.0,
        tibshirani=SimpleNamespace(cv_loss=1.1, corrected_loss=1.5, standard_error=0.25),
        bootstrap=SimpleNamespace(corrected_loss=1.2, interval=np.array([0.9, 1.6])),
    )


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def dots(ax):
    return [line.get_xydata().tolist() for line in ax.lines if line.get_marker() == "o"]


def bars(ax):
    return [list(line.get_xdata()) for line in ax.lines if line.get_marker() == "|"]


def rows(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def notes(ax):
    return [text.get_text() for text in ax.texts]


def render(ax):
    ax.figure.savefig(io.BytesIO(), format="svg")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    for name in [name for name in sys.modules if name.startswith("jaxcal.plot")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(ModuleNotFoundError, match="'plot' extra"):
        importlib.import_module("jaxcal.plot")


class TestReliabilityDiagram:
    def test_points_counts_and_band(self):
        ax = plot.reliability_diagram(CURVE)
        assert dots(ax) == [[[0.1, 0], [0.6, 0.5], [0.9, 0.8]]]
        counts, edges, _ = ax.child_axes[-1].patches[0].get_data()
        assert (counts.tolist(), edges.tolist()) == ([4, 0, 10, 50], EDGES.tolist())
        band = ax.collections[0].get_paths()[0].vertices
        for x, events, rows in ((0.1, 0, 4), (0.6, 5, 10), (0.9, 40, 50)):
            drawn = band[band[:, 0] == x, 1]
            wilson = stats.binomtest(events, rows).proportion_ci(method="wilson")
            assert (drawn.min(), drawn.max()) == pytest.approx(tuple(wilson), abs=1e-6)

    def test_before_and_after_on_given_axes(self):
        _, given = plt.subplots()
        after = jaxcal.ReliabilityCurve([0.7], [0.75], [4], [0, 1])
        ax = plot.reliability_diagram(CURVE, after, labels=(AWKWARD, "After"), ax=given)
        assert (ax, len(plt.get_fignums())) == (given, 1)
        assert legend(ax) == [AWKWARD, "After", "Perfect calibration"]
        assert ax.lines[-1].get_xydata() == pytest.approx(np.array([[0.7, 0.75]]))
        lone_bar = ax.collections[-1].get_segments()[0][:, 1]
        assert lone_bar == pytest.approx(tuple(stats.binomtest(3, 4).proportion_ci(0.95, "wilson")))
        render(ax)

    @pytest.mark.parametrize(
        ("curves", "labels", "error", "message"),
        [
            (([0, 1], [0.2, 0.7]), "ab", TypeError, "jaxcal.reliability_curve"),
            ((CURVE, CURVE), ["one"], ValueError, "a name for each"),
            ((CURVE,), "model", ValueError, "a name for each"),
            ((CURVE._replace(counts=np.full(4, NAN)),), ["a"], ValueError, "no rows"),
            ((jax.tree.map(np.atleast_2d, CURVE),), ["a"], ValueError, "a batch"),
        ],
    )
    def test_bad_input_leaves_no_figure(self, curves, labels, error, message):
        with pytest.raises(error, match=message):
            plot.reliability_diagram(*curves, labels=labels)
        assert not plt.get_fignums()


class TestLogOdds:
    RARE = jaxcal.ReliabilityCurve(
        confidence=np.array([0, 2e-4, 1e-3, 0.02]),
        frequency=np.array([1e-3, 0, 2e-3, 0.01]),
        counts=np.full(4, 1000),
        edges=np.array([0, 0, 5e-4, 5e-3, 1]),
    )

    def test_a_dict_names_any_number_of_curves(self):
        names = [AWKWARD, *"abcdefgh", "bad\udcff.npy"]
        ax = plot.reliability_diagram(dict.fromkeys(names, CURVE))
        render(ax)
        assert legend(ax) == [*names[:-1], "bad\\udcff.npy", "Perfect calibration"]
        assert len({(line.get_color(), line.get_marker()) for line in ax.lines[1:]}) == len(names)

    def test_rare_events_are_spread_over_the_axes(self):
        ax = plot.reliability_diagram({"model": self.RARE}, scale="auto")
        render(ax)
        assert (ax.get_xscale(), ax.get_yscale()) == ("logit", "logit")
        assert ax.child_axes[-1].get_xlim() == ax.get_xlim()
        (edge, _), (points, hollow) = ax.lines[0].get_xdata(), dots(ax)
        assert 0 < edge < 2e-4
        assert points == [[edge, 1e-3], [1e-3, 2e-3], [0.02, 0.01]]
        assert hollow == [[edge, 1e-3], [2e-4, edge]]
        across = ax.transAxes.inverted().transform(ax.transData.transform(points))[:, 0]
        assert np.diff(across).min() > 0.1
        assert [label.get_text() for label in ax.get_xticklabels()][-2:] == ["0.001", "0.01"]

    @pytest.mark.parametrize("seed", range(8))
    def test_every_point_is_shown_and_no_ticks_collide(self, seed):
        rng = np.random.default_rng(seed)
        p = np.sort(special.expit(rng.normal(rng.normal(0, 6), 2.0 ** (seed - 2), 6)))
        counts = np.full(6, 10 ** rng.integers(1, 8))
        edges = np.r_[0, p[:-1], 1]
        curve = jaxcal.ReliabilityCurve(p, rng.binomial(counts, p) / counts, counts, edges)
        ax = plot.reliability_diagram(curve, scale="logit")
        ax.figure.draw_without_rendering()
        points = list(itertools.chain(*dots(ax)))
        position = ax.transAxes.inverted().transform(ax.transData.transform(points))
        assert ((position > [0, 0.18]) & (position < 1)).all()
        boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
        assert boxes
        assert not any(a.overlaps(b) for a, b in itertools.pairwise(boxes))

    def test_when_it_is_needed(self):
        mirrored = self.RARE._replace(confidence=1 - self.RARE.confidence)
        assert [plot.needs_log_odds(c) for c in (self.RARE, mirrored, CURVE)] == [True, True, False]
        assert plot.reliability_diagram(CURVE, scale="auto").get_xscale() == "linear"
        assert plot.reliability_diagram(self.RARE).get_xscale() == "linear"

    @pytest.mark.parametrize(
        ("curves", "scale", "message"),
        [
            ((CURVE,), "log", "scale must be"),
            (({},), "logit", "at least one"),
            (({"a": CURVE}, CURVE), "logit", "every curve"),
        ],
    )
    def test_bad_input(self, curves, scale, message):
        with pytest.raises(ValueError, match=message):
            plot.reliability_diagram(*curves, scale=scale)
        assert not plt.get_fignums()


class TestIntervals:
    COMPARISON = jaxcal.Comparison(*[None] * len(jaxcal.Comparison._fields))._replace(
        difference=[0.02, 0, -0.01],
        low=[0.01, 0, -0.03],
        high=[0.04, 0, 0.01],
        p_value=[0.002, 1, 0.4],
    )
    SLOPES = jaxcal.Estimate([0.9, NAN, 0.5], [0.1, NAN, 0.1], [0.8, NAN, 0.4], [1.1, NAN, 0.6])

    def test_paired_differences(self):
        ax = plot.paired_differences(self.COMPARISON, [AWKWARD, "b", "c"], xlabel=AWKWARD)
        render(ax)
        assert dots(ax) == [[[0.02, 0]], [[0, 1]], [[-0.01, 2]]]
        assert bars(ax) == [[0.01, 0.04], [0, 0], [-0.03, 0.01]]
        assert rows(ax) == [AWKWARD, "b", "c"]
        assert notes(ax) == ["+0.02, p = 0.002", "reference", "-0.01, p = 0.4"]
        colours = [line.get_color() for line in ax.lines if line.get_marker() == "o"]
        assert colours[0] != colours[1] == colours[2]

    def test_subgroups_keep_a_row_without_an_estimate(self):
        ax = plot.subgroup_estimates(self.SLOPES, np.array([AWKWARD, "b", "c"]), reference=1)
        render(ax)
        np.testing.assert_array_equal(bars(ax), [[0.8, 1.1], [NAN, NAN], [0.4, 0.6]])
        assert rows(ax) == [AWKWARD, "b", "c"]
        assert notes(ax) == ["0.90 (0.80 to 1.10)", "no estimate", "0.50 (0.40 to 0.60)"]
        assert list(ax.lines[0].get_xdata()) == [1, 1]

    def test_a_long_name_and_a_wide_interval_leave_room_for_the_rest(self):
        slopes, name = jaxcal.Estimate([1, 2], None, [0.9, -30], [1.1, 34]), "folder/" * 20
        ax = plot.subgroup_estimates(slopes, ["short", name])
        ax.figure.draw_without_rendering()
        assert ax.get_xlim() == pytest.approx((0.79, 2.11))
        assert rows(ax)[1].replace("\n", "") == name
        assert ax.get_position().width > 0.3

    def test_an_entry_of_a_dict_outside_or_inside_the_result(self):
        inside = jaxcal.Estimate(*({"slope": x} for x in self.SLOPES))
        for result in (inside, {"slope": self.SLOPES}):
            assert bars(plot.subgroup_estimates(result, metric="slope"))[0] == [0.8, 1.1]
            with pytest.raises(ValueError, match=r"one of \['slope'\]"):
                plot.subgroup_estimates(result)

    def test_a_field_of_a_named_tuple(self):
        parts = jaxcal.CorpDecomposition([0.1, 0.2], [0.3, 0.4], [0.5, 0.6])
        ax = plot.subgroup_estimates(parts, metric="discrimination")
        assert dots(ax) == [[[0.3, 0]], [[0.4, 1]]]

    def test_bare_values(self):
        ax = plot.subgroup_estimates(np.array([0.5, 0.25]))
        assert (dots(ax), bars(ax)) == ([[[0.5, 0]], [[0.25, 1]]], [])
        assert rows(ax) == ["Group 0", "Group 1"]

    def test_bad_input_leaves_no_figure(self):
        with pytest.raises(TypeError, match=r"jaxcal\.compare"):
            plot.paired_differences(self.SLOPES)
        for names in ("abc", ["a", "b"]):
            with pytest.raises(ValueError, match="each of the 3 groups"):
                plot.subgroup_estimates(self.SLOPES, names)
        with pytest.raises(ValueError, match="one number for each row"):
            plot.subgroup_estimates(np.ones((2, 2)))
        with pytest.raises(ValueError, match="has none"):
            plot.subgroup_estimates(self.SLOPES, metric="slope")
        assert not plt.get_fignums()


class TestDecompositionCurve:
    @pytest.mark.parametrize(
        "parts", [PARTS, [{key: PARTS[key][i] for key in PARTS} for i in range(5)]]
    )
    def test_both_minima_are_marked(self, parts):
        ax = plot.decomposition_curve(parts)
        assert dots(ax) == [[[1, 0.6]], [[3, 0.5]]]
        assert legend(ax)[-2:] == ["Least total: 0.6 at 1", "Least refinement: 0.5 at 3"]
        curves = [line.get_ydata() for line in ax.lines if line.get_marker() == "."]
        np.testing.assert_array_equal(curves, list(PARTS.values()))

    @pytest.mark.parametrize("unit", [100, 0.25])
    def test_numeric_steps_on_given_axes(self, unit):
        _, given = plt.subplots()
        ax = plot.decomposition_curve(PARTS, steps=unit * np.arange(5), ax=given)
        assert ax is given
        assert dots(ax) == [[[unit, 0.6]], [[3 * unit, 0.5]]]

    def test_names_stay_text_and_may_repeat(self):
        names = ["a.npy", AWKWARD, "a.npy", "d.npy", "e.npy"]
        ax = plot.decomposition_curve(PARTS, steps=names, xlabel=AWKWARD)
        render(ax)
        assert [label.get_text() for label in ax.get_xticklabels()] == names
        assert legend(ax)[-2].replace("\n", " ") == f"Least total: 0.6 at {AWKWARD}"

    def test_many_names_are_thinned(self):
        parts = dict.fromkeys(PARTS, np.ones(120))
        ax = plot.decomposition_curve(parts, steps=[f"{i}.npy" for i in range(120)])
        assert ax.get_xticks().tolist() == list(range(0, 120, 10))

    def test_a_run_that_diverged_has_no_minimum(self):
        assert dots(plot.decomposition_curve(dict.fromkeys(PARTS, (NAN, np.inf)))) == []

    @pytest.mark.parametrize(
        ("parts", "steps", "error", "message"),
        [
            (PARTS, [1, 2], ValueError, "5 checkpoints"),
            ([], None, ValueError, "one value a checkpoint"),
            (dict.fromkeys(PARTS, np.ones((2, 2))), None, ValueError, "one value a checkpoint"),
            ([0.5, 0.4], None, TypeError, "total_loss"),
        ],
    )
    def test_bad_input(self, parts, steps, error, message):
        with pytest.raises(error, match=message):
            plot.decomposition_curve(parts, steps=steps)


class TestSelectionEstimates:
    def test_cross_validation(self, validation):
        _, given = plt.subplots()
        ax = plot.selection_estimates(validation, ax=given)
        assert ax is given
        assert dots(ax) == [[[1.0, 0]], [[1.5, 1]], [[1.2, 2]]]
        assert bars(ax) == [[1.25, 1.75], [0.9, 1.6]]
        assert "index 2" in ax.get_xlabel()

    def test_the_winner_is_named(self, validation):
        ax = plot.selection_estimates(validation, ["a", "b", AWKWARD])
        render(ax)
        assert AWKWARD in ax.get_xlabel()
        with pytest.raises(ValueError, match="every candidate"):
            plot.selection_estimates(validation, ["a", "b"])

    def test_a_checkpoint_also_has_an_in_sample_loss(self, validation):
        ax = plot.selection_estimates(SimpleNamespace(**vars(validation), refinement_loss=0.5))
        assert (ax.get_yticklabels()[0].get_text(), dots(ax)[0]) == ("In-sample", [[0.5, 0]])

    def test_bad_input(self, validation):
        with pytest.raises(TypeError, match="select_checkpoint"):
            plot.selection_estimates(PARTS)
        with pytest.raises(ValueError, match="a batch"):
            plot.selection_estimates(SimpleNamespace(**vars(validation) | {"best": [0, 1]}))


def band_of(ax):
    """The width of the first band at its middle."""
    x, y = ax.collections[0].get_paths()[0].vertices.T
    return np.ptp(y[x == np.sort(x)[len(x) // 2]])


def test_the_smooth_curve_follows_the_truth_and_its_band_honours_groups():
    rng = np.random.default_rng(0)
    p = rng.uniform(size=1000)
    y = rng.random(1000) < p**2
    ax = plot.smooth_reliability_diagram(y, {AWKWARD: np.c_[1 - p, p]})
    x, found = ax.lines[1].get_xydata().T
    assert np.abs(found - x**2).max() < 0.07
    assert legend(ax) == [AWKWARD, "Perfect calibration"]
    assert ax.child_axes[-1].patches[0].get_data().values.sum() == 1000
    render(ax)

    y, p, groups = y[:100].repeat(9), p[:100].repeat(9), np.arange(900) // 9
    naive, grouped = (plot.smooth_reliability_diagram(y, p, groups=g) for g in (None, groups))
    assert 2.5 < band_of(grouped) / band_of(naive) < 3.6


def test_few_distinct_predictions_are_drawn_as_they_are():
    y, p, counts = [0, 1, 0, 1], [0.2, 0.2, 0.7, 0.7], jaxcal.Counts([30, 10, 5, 15])
    ax = plot.smooth_reliability_diagram(y, p, sample_weight=counts)
    np.testing.assert_allclose(dots(ax)[0], [[0.2, 0.25], [0.7, 0.75]])
    expected = stats.binomtest(10, 40).proportion_ci(method="wilson")
    np.testing.assert_allclose(ax.collections[0].get_segments()[0][:, 1], expected, 1e-5)


def test_rare_events_get_a_smooth_curve_in_log_odds():
    rng = np.random.default_rng(0)
    p = special.expit(rng.normal(-4, 1, 1000))
    assert plot.smooth_reliability_diagram(rng.random(1000) < p, p).get_xscale() == "logit"


def test_a_bootstrapped_curve_widens_the_band():
    low, high = (CURVE._replace(frequency=np.full(4, end)) for end in (0.0, 1.0))
    ax = plot.reliability_diagram(jaxcal.BootstrapInterval(CURVE, CURVE, low, high, 0, 0))
    assert band_of(ax) == 1


def test_decision_curve():
    thresholds, model = np.array([0.5, 0, 0.9]), np.array([0.1, 0.3, 0])
    curve = jaxcal.NetBenefit(thresholds, model, np.array([-0.4, 0.3, -6]), model, model, 0)
    low, high = (curve._replace(model=model + step) for step in (-0.05, 0.05))
    ax = plot.decision_curve({AWKWARD: jaxcal.BootstrapInterval(curve, curve, low, high, 0, 0)})
    assert ax.lines[0].get_xydata().tolist() == [[0, 0.3], [0.5, 0.1], [0.9, 0]]
    assert (band_of(ax), ax.get_ylim()[0]) == pytest.approx((0.1, -0.06))
    assert legend(ax) == [AWKWARD, "Treat all", "Treat none"]
    render(ax)
    with pytest.raises(TypeError, match="net_benefit"):
        plot.decision_curve(CURVE)
    with pytest.raises(jaxcal.InputError, match="one valid curve"):
        plot.decision_curve(curve._replace(thresholds=0.5))


def test_a_long_risk_coverage_curve_is_thinned():
    x = np.arange(1, 50_001) / 50_000
    ax = plot.risk_coverage_curve(jaxcal.RiskCoverage(x, x**2 / 4, 1 - x, 1 / 12, 0))
    points = ax.lines[0].get_xydata()
    assert (len(points), points[-1].tolist()) == (1001, [1, 0.25])
    assert legend(ax) == ["Model (area 0.0833)"]
