"""Temperature scaling, with or without an intercept."""

import functools
from typing import Any, Literal, Self, overload

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.record import static
from jaxcal._src.base.status import Caution, Status
from jaxcal._src.calibrators import affine, tempering
from jaxcal._src.calibrators.affine import Affine
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data, Scalar
from jaxcal._src.inputs.predictions import EPS
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.scores import read_predictions
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.passes import calls
from jaxcal._src.protocol import entries, floors
from jaxcal._src.protocol.calibrator import Calibrator, samples_of, with_layout
from jaxcal._src.protocol.entries import Entry
from jaxcal._src.protocol.floors import Floor
from jaxcal._src.solvers.intercept import find_earned_intercept, find_optimum_with_intercept
from jaxcal._src.solvers.shift import shift_matters
from jaxcal._src.solvers.temperature import find_optimum


class Temperature(Calibrator):
    """The calibrator (1 - s)·softmax(z / T) + s / k, as `fit_temperature` returns it.

    Attributes:
        temperature: T. Above 1, the model was overconfident.
        smoothing: s, the share of the uniform distribution: 0, or 1 / (n + 1) after a fit with
            `smoothing=True`.
        status: How the fit ended.
        eps: The floor of a probability before its logarithm.

    Example:
        >>> print(f"{jaxcal.Temperature(2.0)(0.9):.2f}")
        0.75
    """

    raw_logits = learns_eps = True

    temperature: Scalar
    smoothing: Scalar = 0.0
    status: Scalar = 0
    eps: Floor = static(default=EPS)

    def transform(self, logits: jax.Array) -> jax.Array:
        return tempering.tempered(logits, self.temperature, self.smoothing)

    @classmethod
    def estimate(cls, targets: jax.Array, logits: jax.Array, weights: jax.Array) -> Self:
        optimum = find_optimum(samples_of(targets, logits, weights), guarded=True)
        return cls(1 / optimum.beta, jnp.zeros_like(optimum.beta), optimum.status)

    def to_entry(self) -> Entry:
        return {"method": "temperature"} | entries.plain(self, "temperature", "smoothing", "eps")

    @classmethod
    def from_entry(cls, entry: Entry) -> Self:
        return cls(*tempering.read(entry), np.int32(Status.OK), entries.read_eps(entry))

    def summary(self) -> str:
        return f"T = {np.asarray(self.temperature, float):.5g}"


@overload
def fit_temperature(
    y_true: Data,
    y_pred: Scores = ...,
    *,
    logits: Scores = ...,
    sample_weight: Weights = ...,
    smoothing: bool | jax.Array = ...,
    init_temp: Scalar = ...,
    max_iter: Scalar = ...,
    eps: float | None = ...,
    guard: bool = ...,
    intercept: Literal[False] = ...,
) -> Temperature: ...
@overload
def fit_temperature(
    y_true: Data,
    y_pred: Scores = ...,
    *,
    logits: Scores = ...,
    sample_weight: Weights = ...,
    smoothing: bool | jax.Array = ...,
    init_temp: Scalar = ...,
    max_iter: Scalar = ...,
    eps: float | None = ...,
    guard: bool = ...,
    intercept: Literal[True],
) -> Affine: ...
@overload
def fit_temperature(
    y_true: Data,
    y_pred: Scores = ...,
    *,
    logits: Scores = ...,
    sample_weight: Weights = ...,
    smoothing: bool | jax.Array = ...,
    init_temp: Scalar = ...,
    max_iter: Scalar = ...,
    eps: float | None = ...,
    guard: bool = ...,
    intercept: bool | Literal["auto"],
) -> Temperature | Affine: ...
def fit_temperature(
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    smoothing: bool | jax.Array = False,
    init_temp: Scalar = 1.0,
    max_iter: Scalar = 50,
    eps: float | None = None,
    guard: bool = True,
    intercept: bool | Literal["auto"] = False,
) -> Temperature | Affine:
    """Fits the temperature T of softmax(z / T), for use on new rows.

    A temperature keeps the predicted class, but cannot remove a shift of the logits, which class
    weights, downsampling and a new base rate all cause. `intercept=True` removes that too.

    Args:
        y_true: Labels: indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`; or a `Binary` or `Multiclass`.
        logits: Logits instead. Without an intercept they may be `Projected`.
        sample_weight: Weights or a boolean mask.
        smoothing: Give (n·q + 1/k) / (n + 1) in place of q, for n fitting rows, so that no class
            has probability 0. It plays no part in the fit, and does not go with an intercept.
        init_temp: A hint for where to start. It does not change the answer.
        max_iter: The most steps of the search. With an intercept it may take twice as many.
        eps: The floor of a probability before its logarithm. By default the fit learns one that
            moves only exact zeros.
        guard: Add half a row that is a narrow mistake, which keeps T sound on few rows. With
            False, T and any intercept minimise the log loss exactly. It is static under `jit`.
        intercept: Fit softmax(z / T + b), with one b a class: zero unless the data show a shift,
            and shrunk if the rows are few. That can change the predicted class. With `"auto"`,
            `Projected` gets a temperature alone and is not refused. It is static under `jit`.

    Returns:
        A `Temperature`; or with an intercept, an `Affine` whose `temperature` is T, whose `bias`
        is b and whose weights are 1.

    References:
        Guo et al., "On calibration of modern neural networks", ICML 2017. Alexandari, Kundaje and
        Shrikumar, "Maximum likelihood with bias-corrected calibration is hard-to-beat at label
        shift adaptation", ICML 2020.

    Example:
        >>> calibrator = jaxcal.fit_temperature([0, 1, 0, 1], [0.1, 0.4, 0.6, 0.9])
        >>> print(f"{calibrator.temperature:.3f} {calibrator(0.9):.3f}")
        1.283 0.847
        >>> y, shifted = [0, 1, 0, 1] * 100, [2.8, 4.6, 5.4, 7.2] * 100
        >>> print(f"{jaxcal.fit_temperature(y, logits=shifted, intercept=True)(logits=5.0):.1f}")
        0.5
    """
    if intercept not in (False, True, "auto"):
        raise arguments.bad_option(
            "intercept", f'must be True, False or "auto", got {intercept!r}.'
        )
    tiled = intercept == "auto" or not intercept
    inputs = read_inputs(y_true, y_pred, logits, sample_weight, tiled=tiled)
    intercept = bool(intercept) and inputs.predictions.head is None
    if intercept and (arguments.is_traced(smoothing) or smoothing):
        raise arguments.bad_option("smoothing", "does not go with an intercept.")
    numbers = arguments.number(init_temp, "init_temp"), arguments.number(max_iter, "max_iter")
    eps = None if eps is None else floors.check(eps)
    options: Any = {"eps": eps, "guard": bool(guard), "intercept": intercept}
    zeros = eps is None and floors.may_have_zeros(inputs.predictions)
    return calls.run(_fit, inputs, smoothing, *numbers, zeros=zeros, **options)


def fit_samples(samples: Samples, *, intercept: bool = False) -> Temperature | Affine:
    """The default fit, inside a kernel."""
    return _fit(samples, False, 1.0, 50, eps=None, guard=True, intercept=intercept).result


def _fit(
    samples: Samples,
    smoothing: bool | jax.Array,
    init_temp: Scalar,
    max_iter: Scalar,
    *,
    eps: float | None,
    guard: bool,
    intercept: bool,
    zeros: bool = True,
) -> calls.Flagged:
    """`Temperature.fit` without one-hot targets, so that it is quicker and takes `Projected`."""
    samples, given = samples.for_fit(), EPS if eps is None else eps
    samples, floor = floors.settle(samples, given, learn=eps is None, clip=False, zeros=zeros)
    if intercept:
        solve = find_earned_intercept if guard else find_optimum_with_intercept
        found = solve(samples, 2 * jnp.asarray(max_iter))
        shifted = affine.with_intercept(1 / found.beta, found.bias, found.status, floor)
        return calls.Flagged(with_layout(shifted, samples.raw.columns), {})
    optimum, cautions = _solve(samples, init_temp, max_iter, guard=guard)
    share = jnp.where(smoothing, tempering.uniform_share(samples.total), 0)
    fitted = Temperature(1 / optimum.beta, share, optimum.status, floor)
    return calls.Flagged(with_layout(fitted, samples.raw.columns), cautions)


def _solve(samples: Samples, init_temp: Scalar, max_iter: Scalar, *, guard: bool) -> calls.Flagged:
    usable = jnp.asarray(arguments.in_range(init_temp))
    samples = samples._replace(valid=samples.valid & usable)
    optimum = find_optimum(samples, init_temp, max_iter, guarded=guard)
    cautions = {Caution.SHIFT: shift_matters(samples, optimum)} if samples.raw.is_binary else {}
    return calls.Flagged(calls.nan_unless(usable, optimum), cautions)


def _measure(samples: Samples, init_temp: Scalar, max_iter: Scalar) -> calls.Flagged:
    optimum, cautions = _solve(samples, init_temp, max_iter, guard=False)
    result = {"temperature": 1 / optimum.beta, "status": optimum.status}
    return calls.Flagged(result, cautions | {Caution.INFINITE_LOSS: samples.floored})


def find_optimal_temperature(
    y_true: Data,
    y_pred: Scores = None,
    init_temp: Scalar = 1.0,
    max_iter: Scalar = 50,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    eps: float = EPS,
) -> jax.Array:
    """The temperature T that minimises the log loss of softmax(z / T), as a bare number.

    This measures the rows given. To calibrate new ones, use `fit_temperature`.

    Args:
        y_true: Labels: indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`; or a `Binary` or `Multiclass`.
        init_temp: A hint for where to start. It does not change the answer.
        max_iter: The most steps of the search.
        logits: Logits instead of `y_pred`, which may also be `Projected`.
        sample_weight: Weights or a boolean mask.
        eps: What zeros are read as, in a row whose true label has probability 0.

    Returns:
        T, which is above 1 for an overconfident model. `loss_decomposition` also gives a status.

    References:
        Guo et al., "On calibration of modern neural networks", ICML 2017.

    Example:
        >>> print(f"{jaxcal.find_optimal_temperature([0, 1, 0, 1], [0.1, 0.4, 0.6, 0.9]):.3f}")
        1.050
    """
    inputs = read_inputs(y_true, y_pred, logits, sample_weight, eps, tiled=True)
    numbers = arguments.number(init_temp, "init_temp"), arguments.number(max_iter, "max_iter")
    return calls.run(_measure, inputs, *numbers)["temperature"]


def apply_temperature_scaling(
    y_pred: Scores = None, temperature: Data = 1.0, *, logits: Scores = None, eps: float = 0.0
) -> jax.Array:
    """Softens or sharpens predictions by a temperature: softmax(z / T), or σ(logit(p) / T).

    Args:
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`; or a `Binary` or `Multiclass`.
        temperature: T, which is positive. Above 1, it softens. An array gives one to each row,
            or to each index of the first sample axes, such as each sequence.
        logits: Logits instead of `y_pred`.
        eps: The floor of a probability before its logarithm. By default a zero stays zero.

    Returns:
        Probabilities in the shape given.

    References:
        Guo et al., "On calibration of modern neural networks", ICML 2017.

    Example:
        >>> print(f"{jaxcal.apply_temperature_scaling(0.9, temperature=2.0):.2f}")
        0.75
    """
    t, eps = arguments.as_array(temperature, "temperature"), floors.check(eps)
    if not arguments.is_traced(t) and not (usable := arguments.in_range(np.asarray(t))).all():
        arguments.number(np.asarray(t)[~usable][0], "temperature")
    scores: Any = read_predictions(y_pred, logits)
    rows = scores.sample_shape
    t = t.reshape(t.shape[:-1]) if t.ndim == len(rows) + 1 and t.shape[-1] == 1 else t
    if t.ndim > len(rows) or any(m not in (1, n) for m, n in zip(t.shape, rows, strict=False)):
        complaint = f"has shape {t.shape}, but the rows have shape {rows}. Give one, or one a row."
        raise arguments.bad_option("temperature", complaint)
    t = (np if isinstance(t, np.ndarray) else jnp).broadcast_to(t, rows[: t.ndim])
    each = Temperature(t, np.zeros(t.shape, np.float32), np.zeros(t.shape, np.int32), eps)
    return each(scores) if logits is None else each(logits=scores)


Temperature.register("temperature", fit_temperature, complexity=1)
Affine.register(
    "temperature_intercept",
    functools.partial(fit_temperature, intercept=True),
    complexity=1.5,
)
