"""The peers' calibrators as calls with their data already in place. None if not installed."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.harness import SKIPPED, peer


def tensors(y: Any, z: Any, device: str = "cpu") -> tuple[Any, Any]:
    """Labels and values as torch tensors. The values keep their dtype."""
    torch = peer("torch")
    values = torch.tensor(np.asarray(z).astype(np.float32, copy=False), device=device)
    values = values.to(getattr(torch, str(z.dtype)))
    return torch.tensor(np.asarray(y, np.int64), device=device), values


def probmetrics_fit(name: str, y: Any, z: Any) -> Callable[[], Any] | None:
    """A call that returns the named calibrator, fitted on the logits."""
    if not (calibrators := peer("probmetrics.calibrators")):
        return None
    labels, logits = tensors(y, z)
    distribution = peer("probmetrics.distributions").CategoricalLogits(logits)

    def fit() -> Any:
        calibrator = calibrators.get_calibrator(name)
        calibrator.fit_torch(distribution, labels)
        return calibrator

    return fit


def newton_temperature(y: jax.Array, z: jax.Array) -> Callable[[], jax.Array]:
    """The jitted Newton fit that a JAX user would write. It checks nothing, and can diverge."""

    @jax.jit
    def fit(y: jax.Array, z: jax.Array) -> jax.Array:
        z = z.astype(jnp.float32)
        true = jnp.take_along_axis(z, y[:, None], axis=1).mean()

        def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
            beta, _, steps = state
            p = jax.nn.softmax(beta * z)
            mean = jnp.sum(p * z, axis=1)
            variance = jnp.sum(p * z * z, axis=1) - mean**2
            following = jnp.maximum(beta - (mean.mean() - true) / variance.mean(), beta / 2)
            return following, jnp.abs(following / beta - 1), steps + 1

        def goes_on(state: tuple[Any, ...]) -> jax.Array:
            return (state[1] > 1e-3) & (state[2] < 50)  # The error left is about 1e-6.

        return 1 / jax.lax.while_loop(goes_on, step, (1.0, 1.0, 0))[0]

    return lambda: fit(y, z)


def probmetrics_temperature(y: Any, z: Any) -> Callable[[], float] | None:
    """probmetrics' `temp-scaling`."""
    fit = probmetrics_fit("temp-scaling", y, z)
    return fit and (lambda: 1 / fit().invtemp_)


def sklearn_temperature(y: Any, z: Any) -> Callable[[], float] | None:
    """The fit behind `CalibratedClassifierCV(method="temperature")`, without its overhead."""
    if not (calibration := peer("sklearn.calibration")):
        return None
    y, z = np.asarray(y), np.asarray(z)
    return lambda: 1 / float(calibration._TemperatureScaling().fit(z, y).beta_)


def torch_temperature(y: Any, z: Any) -> Callable[[], float] | None:
    """The usual torch recipe, L-BFGS on log T, on the device that JAX uses."""
    if not (torch := peer("torch")):
        return None
    device = {"cpu": "cpu", "gpu": "cuda"}.get(jax.default_backend())
    if device is None or (device == "cuda" and not torch.cuda.is_available()):
        SKIPPED.add("torch for this device")
        return None
    labels, logits = tensors(y, z, device)

    def fit() -> float:
        log_t = torch.zeros((), device=device, requires_grad=True)
        solver = torch.optim.LBFGS(
            [log_t], max_iter=50, tolerance_grad=1e-4, line_search_fn="strong_wolfe"
        )

        def closure() -> Any:
            solver.zero_grad()
            loss = torch.nn.functional.cross_entropy(logits * torch.exp(-log_t), labels)
            loss.backward()
            return loss

        solver.step(closure)
        return log_t.exp().item()

    return fit
