"""The experiment of Berta et al. (arXiv 2501.19195): a ridge penalty chosen by refinement.

Two equal classes are N(±μ, Σ), with Σ diagonal and a Bayes error of 10%. Ridge logistic regression
is fitted on 2,000 rows of 1,002 features, for each penalty. Two penalties are chosen on validation
rows, one by the loss and one by refinement, and scored on other rows after a temperature.
"""

import numpy as np
from scipy.stats import beta, norm
from sklearn.linear_model import LogisticRegression

import jaxcal
from benchmarks.harness import Row, Tables

SPECTRA = {"Beta(5, 1), as published": (5, 9.56), "Uniform": (1, None)}  # With the published gain.
FLOOR = 0.001  # Added to each variance.


def one_seed(seed: int, shape: int, quick: bool) -> list[float]:
    """For the choice by loss and by refinement: log₁₀λ, the test loss, and that once scaled."""
    rng = np.random.default_rng(seed)
    n, features, held_out = (200, 100, 1000) if quick else (2000, 1002, 50_000)
    variances, mean = rng.beta(shape, 1, features) + FLOOR, rng.standard_normal(features)
    length = norm.isf(0.1) / beta(shape, 1).expect(lambda x: 1 / (x + FLOOR)) ** 0.5
    mean *= length / np.linalg.norm(mean)
    y = np.arange(n) % 2
    X = np.outer(2 * y - 1, mean) + rng.standard_normal((n, features)) * variances**0.5

    exponents = np.linspace(1, -2.6, 4 if quick else 37)
    model = LogisticRegression(fit_intercept=False, warm_start=True, max_iter=1000)
    fits = np.array(
        [model.set_params(C=1 / (n * 10**e)).fit(X, y).coef_[0].copy() for e in exponents]
    )

    # A new row's logit is normal, so its features need not be drawn.
    labels, centre, spread = np.arange(held_out) % 2, fits @ mean, (fits**2 @ variances) ** 0.5
    validation, test = (
        np.outer(centre, 2 * labels - 1) + np.outer(spread, rng.standard_normal(held_out))
        for _ in range(2)
    )
    parts = jaxcal.sweep(labels, logits=validation)
    found = []
    for criterion in ("total_loss", "refinement_loss"):
        best = np.argmin(parts[criterion])
        scaled = jaxcal.fit_temperature(labels, logits=validation[best])(logits=test[best])
        before = jaxcal.log_loss(labels, logits=test[best])
        found += [exponents[best], before, jaxcal.log_loss(labels, scaled)]
    return found


def experiment(name: str, quick: bool) -> Row:
    shape, published = SPECTRA[name]
    table = np.array([one_seed(seed, shape, quick) for seed in range(2 if quick else 10)])
    by_loss, loss, scaled, by_refinement, _, refined = table.mean(axis=0).tolist()
    gains = 100 * (1 - table[:, 5] / table[:, 2])
    return {
        "Variances": name,
        "log₁₀λ by loss": by_loss,
        "Its loss": loss,
        "Once scaled": scaled,
        "log₁₀λ by refinement": by_refinement,
        "Its loss once scaled": refined,
        "Gain %": float(gains.mean()),
        "Standard error": float(gains.std(ddof=1) / len(gains) ** 0.5),
        "Published gain %": published,
    }


def run(quick: bool) -> Tables:
    yield "Choosing a ridge penalty by refinement", [experiment(name, quick) for name in SPECTRA]
