"""Float64 references and seeded data. Nothing here uses jaxcal or JAX."""

import numpy as np
from scipy import optimize, special

EPS = np.finfo(np.float64).eps


def multiclass(seed=0, n=400, k=5, spread=2.0, overconfidence=2.0):
    """Labels drawn from softmax(z), and float32 logits overconfidence·z."""
    rng = np.random.default_rng(seed)
    z = spread * rng.normal(size=(n, k))
    return (z + rng.gumbel(size=z.shape)).argmax(-1), (overconfidence * z).astype(np.float32)


def binary(seed=0, n=400, slope=0.5, shift=0.0, spread=3.0):
    """Labels drawn from σ(slope·s + shift), and float32 log-odds s."""
    rng = np.random.default_rng(seed)
    s = spread * rng.normal(size=n)
    return (rng.random(n) < special.expit(slope * s + shift)).astype(int), s.astype(np.float32)


def to_logits(p):
    p = np.asarray(p, np.float64)
    log_p = np.log(np.maximum(p, EPS))
    return log_p - np.log(np.maximum(1 - p, EPS)) if p.ndim == 1 else log_p


def _centred(y, z, w):
    z = np.asarray(z).astype(np.float64)
    z = np.stack([np.zeros_like(z), z], -1) if z.ndim == 1 else z
    y = np.asarray(y)
    y = y.astype(np.float64) if y.ndim == 2 else y[:, None] == np.arange(z.shape[-1])
    w = np.ones(len(z)) if w is None else np.asarray(w, np.float64)
    d = z - z.max(-1, keepdims=True)
    return d, -(y * np.where(y > 0, d, 0)).sum(-1) @ w / w.sum(), w / w.sum()


def log_loss(y, z, temperature=1.0, w=None):
    d, margin, w = _centred(y, z, w)
    with np.errstate(over="ignore"):
        return special.logsumexp(d / float(temperature), -1) @ w + margin / float(temperature)


def temperature(y, z, w=None):
    """The optimal temperature by Brent's method on the slope, where there is one."""
    d, margin, w = _centred(y, z, w)
    d = np.maximum(d, -1e100)

    def slope(log_beta):
        return (special.softmax(np.exp(log_beta) * d, -1) * d).sum(-1) @ w + margin

    return np.exp(-optimize.brentq(slope, -40, 40, xtol=1e-13))


def decomposition(y, z, w=None):
    """Total loss, refinement loss and temperature."""
    best = temperature(y, z, w)
    return log_loss(y, z, 1.0, w), log_loss(y, z, best, w), best


def platt(y, s, l2=1e-3, w=None):
    """Platt's a and b by nested root finding, which needs no start and no step control."""
    y, s = np.asarray(y, np.float64), np.asarray(s, np.float64)
    w = np.ones(len(s)) if w is None else w

    def residuals(a, b):
        u = a * s + b
        return w * ((1 - y) * special.expit(u) - y * special.expit(-u))

    def intercept(a):
        reach = 100 + abs(a) * np.abs(s).max()
        return optimize.brentq(
            lambda b: residuals(a, b).sum() + l2 * b, -reach, reach, xtol=1e-14, maxiter=500
        )

    def slope(a):
        return residuals(a, intercept(a)) @ s + l2 * (a - 1)

    a = optimize.brentq(slope, -1e5, 1e5, xtol=1e-20, rtol=1e-12, maxiter=500)
    return a, intercept(a)


def binned(y, p, edges):
    """Each non-empty bin's count, mean forecast and frequency, for bins (lo, hi]."""
    index = np.searchsorted(edges[1:-1], p, side="left")
    groups = [index == i for i in np.unique(index)]
    return np.array([(g.sum(), p[g].mean(), y[g].mean()) for g in groups]).T


def calibration_error(y, p, bins=15):
    count, forecast, frequency = binned(y, p, np.arange(bins + 1) / bins)
    return count @ np.abs(frequency - forecast) / len(y)


def rare_events(n=200_000):
    """Labels of which 1 in 200 is positive, and their true float64 log-odds."""
    rng = np.random.default_rng(0)
    z = rng.normal(-6, 1.2, n)
    return (rng.random(n) < special.expit(z)).astype(int), z
