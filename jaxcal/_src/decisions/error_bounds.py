"""P-values for the hypothesis that an error rate is at least `risk`."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_TERMS = 512
_STAKES = np.array([0.9, 0.6, 0.3, 0.1, 0.03, 0.01])


def binomial_tail(errors: jax.Array, rows: jax.Array, risk: jax.Array) -> jax.Array:
    """P(X ≤ errors) for X ~ Binomial(rows, risk), of vectors; 1 where errors ≥ rows·risk.

    It adds the largest terms and a geometric bound on the rest. float32's incomplete beta function
    loses every digit by a million rows.
    """
    is_low = errors < rows * risk
    k, n = jnp.where(is_low, errors, 0), jnp.where(is_low, rows, 1)
    count = k[:, None] - jnp.arange(_TERMS, dtype=k.dtype)[None]
    ratios = jnp.maximum(count, 0) * (1 - risk) / ((n[:, None] - count + 1) * risk)
    terms = lax.cumprod(ratios, axis=1)
    total = 1 + jnp.sum(terms, axis=1) + terms[:, -1] * ratios[:, -1] / (1 - ratios[:, -1])
    return jnp.where(is_low, jnp.exp(_log_mass(k, n, risk)) * total, 1)


def betting_tail(total: jax.Array, squares: jax.Array) -> jax.Array:
    """A p-value for a mean of at most 0, from ΣY and ΣY² of independent values Y ≥ -1.

    Π(1 + λY) then has a mean of at most 1, and log(1 + λY) ≥ λY + (λ + log(1 - λ))·Y² (Fan, Grama
    and Liu, 2015). Markov's inequality is applied to the average over several λ.
    """
    stakes = jnp.asarray(_STAKES, total.dtype)[None]
    gains = stakes * total[:, None] + (stakes + jnp.log1p(-stakes)) * squares[:, None]
    return len(_STAKES) * jnp.exp(-jax.nn.logsumexp(gains, axis=1))


def _log_mass(k: jax.Array, n: jax.Array, p: jax.Array) -> jax.Array:
    """log P(X = k) for k < n, in the form of Loader (2000), which subtracts no large numbers."""

    def stirling(x: jax.Array) -> jax.Array:
        return (1 / 12 - (1 / 360 - 1 / (1260 * x * x)) / (x * x)) / x

    some = jnp.maximum(k, 1)
    rest, gap = jnp.maximum(n - some, 1), some - n * p
    deviance = some * jnp.log1p(gap / (n * p)) + rest * jnp.log1p(-gap / (n * (1 - p)))
    spread = jnp.log(2 * np.pi * some * (rest / n)) / 2
    general = stirling(n) - stirling(some) - stirling(rest) - deviance - spread
    return jnp.where(k > 0, general, n * jnp.log1p(-p))
