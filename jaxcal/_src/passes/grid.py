"""The cumulants at every temperature of a grid, which is most of a stream's work."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcal._src.inputs.predictions import widen
from jaxcal._src.passes import reductions, softmax, tiles
from jaxcal._src.passes.reductions import SUM, Reducer
from jaxcal._src.passes.softmax import LOWEST_EXPONENT, Rows

_LN2 = math.log(2)
_FOLD = 8  # From 12 on, LLVM does not vectorise these terms, and they take eight times as long.
# (2^f - 1) / f on [-1/2, 1/2], highest power first. With it, 2^f is right to 3e-7.
_NODES = np.cos(np.arange(0.5, 6) * np.pi / 6) / 2
_SERIES = np.polyfit(_NODES, np.expm1(_LN2 * _NODES) / _NODES, 4, w=np.abs(_NODES)).tolist()


def cumulants_on(rows: Rows, betas: jax.Array) -> jax.Array:
    """`softmax.cumulants` at each of `betas`, in the shape `(len(betas), 5)`."""

    def summarize(reduce: Reducer, z: jax.Array, weights: jax.Array, top: jax.Array) -> jax.Array:
        if reduce is reductions.reduce_plainly or top.dtype != jnp.float32:
            return lax.map(lambda b: softmax.tile_cumulants(reduce, z, weights, top, b), betas)
        # On a CPU, `z` is a small block, and XLA's exponentials would be two thirds of the time.
        d = widen(z) - top[..., None]

        def at(beta: jax.Array) -> jax.Array:
            def terms(d: jax.Array) -> list[jax.Array]:
                t = beta / _LN2 * d
                t = jnp.where(t < LOWEST_EXPONENT / _LN2, LOWEST_EXPONENT / _LN2, t)
                e = exp2(t)
                return [e, e * t, e * t * t, e * t * t * t, e * t * t * t * t]

            sums = reduce(terms, (SUM,) * 5, d, fold=_FOLD)
            return softmax.cumulants_of([x * _LN2**n for n, x in enumerate(sums)], weights)

        return lax.map(at, betas)

    return tiles.sum_rows(summarize, rows.source, rows.weights, rows.top)


def exp2(t: jax.Array) -> jax.Array:
    """2^t for float32 t from -125 to 0. It checks no range, so takes half the time of XLA's."""
    fraction, series = t - jnp.round(t), jnp.full_like(t, _SERIES[0])
    for coefficient in (*_SERIES[1:], 1):
        series = series * fraction + coefficient
    # Adding 1.5·2²³ leaves the nearest whole number in the low bits. It goes into the exponent.
    whole = (t + 1.5 * 2**23).view(jnp.int32)
    return (series.view(jnp.int32) + (whole << 23)).view(jnp.float32)
