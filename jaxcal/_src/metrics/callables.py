"""Any metric, a user's own included, as something that a compiled program can call and hear."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.interpreters.partial_eval import dce_jaxpr

from jaxcal._src.inputs.samples import Samples
from jaxcal._src.passes import calls


class Heard(NamedTuple):
    """A metric's result, with the report of its own status and of the jaxcal calls that it made."""

    result: Any
    report: jax.Array

    @property
    def status(self) -> jax.Array:
        return self.report[..., 0]

    @property
    def bits(self) -> jax.Array:
        return self.report[..., 1]


@dataclasses.dataclass(frozen=True)
class Metric:
    """A function and its options. Equal ones share a compiled program."""

    function: Callable[..., Any]
    options: tuple[tuple[str, Any], ...] = ()

    @classmethod
    def of(cls, metric: Callable[..., Any]) -> "Metric":
        """Looks inside `jax.jit`, which would hide warnings, and `functools.partial`."""
        if not callable(metric):
            raise TypeError(
                f"metric must be a function, such as jaxcal.log_loss, got {type(metric).__name__}."
            )
        function, options = metric, {}
        if isinstance(metric, functools.partial) and not metric.args:
            function, options = metric.func, metric.keywords
        if "sample_weight" in options:
            raise TypeError("Pass sample_weight beside the predictions, not inside the metric.")
        if isinstance(function, jax.stages.Wrapped):
            function = getattr(function, "__wrapped__", function)
        try:
            hash(opened := cls(function, tuple(options.items())))
        except TypeError:
            return cls(functools.partial(function, **options))
        return opened

    def __call__(self, samples: Samples, **more: Any) -> Heard:
        """Calls the function on `samples.raw`, whose rows must all be harmless."""

        @jax.jit
        def heard(weights: jax.Array) -> Heard:
            result, report = calls.overhear(
                lambda: calls.call_with(
                    functools.partial(self.function, **dict(self.options)),
                    samples.labels,
                    samples.raw,
                    sample_weight=weights,
                    weight_kind=samples.weight_kind,
                    **more,
                )
            )
            if not jax.tree.leaves(result):
                raise TypeError(f"metric must return numbers, or a pytree of them, got {result!r}.")
            result = jax.tree.map(jnp.asarray, result)
            return Heard(result, report.at[0].max(jnp.max(calls.status_of(result))))

        try:
            program = heard.trace(samples.weights).jaxpr.jaxpr
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise TypeError(
                "metric must be a function that JAX can trace, which those of NumPy and "
                "scikit-learn are not. Write it with jax.numpy."
            ) from error
        if not dce_jaxpr(program, True)[1][-1]:
            raise TypeError(
                "metric ignores sample_weight, which says how often each row counts. Weigh the "
                "rows by it, as jnp.average(losses, weights=sample_weight) does."
            )
        return heard(samples.weights)
