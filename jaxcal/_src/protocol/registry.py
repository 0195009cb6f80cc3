"""The register of methods: each a name, a fit and the class that stores its result."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from jaxcal._src.inputs import arguments


@dataclasses.dataclass(frozen=True)
class Method:
    """A named way to fit a calibrator, as `Calibrator.methods()` lists it.

    Attributes:
        name: What config.json, the command and `select_calibrator` call it.
        fit: Called as `fit(y_true, y_pred, logits=..., sample_weight=...)`.
        calibrator: The class that `fit` returns.
        aliases: Other names that `Calibrator.method_named` accepts.
        complexity: Roughly its number of parameters on two classes. When the data cannot tell
            two methods apart, the one with less is preferred.
        most_classes: The most classes that it takes.

    Example:
        >>> platt = jaxcal.Calibrator.method_named("platt")
        >>> platt.fit is jaxcal.fit_platt, platt.suits(2), platt.suits(10)
        (True, True, False)
    """

    name: str
    fit: Callable[..., Any]
    calibrator: type[Any]
    aliases: tuple[str, ...]
    complexity: float
    most_classes: float = math.inf

    def suits(self, classes: int) -> bool:
        """Whether it can be fitted to predictions of that many classes."""
        return classes <= self.most_classes


_METHODS: dict[str, Method] = {}
_RESERVED = {"auto", "none"}  # The automatic choice, and its candidate that changes nothing.


def add(method: Method) -> None:
    """Registers a method. It replaces a user's of the same name, as when a cell is run again."""
    for name in (method.name, *method.aliases):
        if not isinstance(name, str) or not name:
            raise TypeError(f"The name of a method must be a string, got {name!r}.")
        owner = _by_any_name().get(name, method)
        if name in _RESERVED or owner.name != method.name:
            raise arguments.bad_option("name", f"{name!r} is taken. Choose another for the method.")
    _METHODS[method.name] = method


def reserve_names() -> None:
    """Keeps the names registered so far from being replaced."""
    _RESERVED.update(_by_any_name())


def listed() -> dict[str, Method]:
    """The methods by name, simplest first."""
    return dict(sorted(_METHODS.items(), key=lambda item: (item[1].complexity, item[0])))


def named(name: str) -> Method:
    """The method with this name or alias."""
    methods = _by_any_name()
    return methods[arguments.choice(name, "method", list(methods))]


def names_of(cls: type) -> list[str]:
    """The methods of a class. It is found by name, as a cell that is run again makes a new one."""
    wanted = cls.__module__, cls.__qualname__
    return [
        name
        for name, method in _METHODS.items()
        if (method.calibrator.__module__, method.calibrator.__qualname__) == wanted
    ]


def _by_any_name() -> dict[str, Method]:
    return {name: m for m in listed().values() for name in (m.name, *m.aliases)}
