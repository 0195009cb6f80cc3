"""The base class of jaxcal's immutable pytrees."""

import dataclasses
from typing import Any, dataclass_transform

import jax

from jaxcal._src.base import serialization


def static(**kwargs: Any) -> Any:
    """Declares a field that is part of a pytree's structure, not a leaf, so is never traced.

    Args:
        **kwargs: Those of `dataclasses.field`, such as `default`.

    Returns:
        The field, for the body of a `Calibrator` subclass.

    Example:
        >>> jaxcal.static(default=10).metadata["static"]
        True
    """
    return dataclasses.field(metadata={"static": True}, **kwargs)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static,))
class Record:
    """Makes every subclass a frozen dataclass that is registered as a pytree."""

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))
        serialization.register_record(cls)
