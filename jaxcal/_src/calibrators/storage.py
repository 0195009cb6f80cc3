"""Reading and writing the "calibration" key of a model's config.json."""

import json
import math
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxcal._src.base.status import Status, warn_of
from jaxcal._src.calibrators.base import Calibrator, remember
from jaxcal._src.calibrators.entries import Entry, read_count
from jaxcal._src.inputs import arguments


def save_calibration(path: str | os.PathLike[str], calibration: Mapping[str, Calibrator]) -> None:
    """Stores calibrators by head in a JSON file, keeping every other key and head.

    The file is created if it is missing, and is replaced atomically.

    Raises:
        ValueError: If a calibrator is invalid or does not rise, or the file is damaged. The file
            is then left as it was.
    """
    if not isinstance(calibration, Mapping):
        raise TypeError("calibration must map names to calibrators, as {'head': calibrator} does.")
    entries = {}
    for name, calibrator in calibration.items():
        if not isinstance(name, str):
            raise TypeError(f"The name of a head must be a string, got {name!r}.")
        try:
            entries[name] = _to_entry(calibrator)
        except ValueError as error:
            raise ValueError(f"Cannot save head {name!r}: {error}.") from None
    target = Path(path).resolve()
    config = _read_config(path) if target.exists() else {}
    config["calibration"] = (config.get("calibration") or {}) | entries
    for name, entry in config["calibration"].items():
        # A method that this release does not know is not damage, and is kept as it is.
        if not isinstance(entry, dict) or entry.get("method", "platt") in list(
            Calibrator.methods()
        ):
            _read_head(path, name, entry)
    if place := next(_non_finite(config, ""), None):
        raise ValueError(f"{path}: {place} is NaN or infinite, which standard JSON cannot hold.")
    _replace(target, (json.dumps(config, indent=2, ensure_ascii=False) + "\n").encode())


def load_calibration(path: str | os.PathLike[str]) -> dict[str, Calibrator]:
    """Reads the calibrators of a JSON file, by head. A file with none gives an empty dict.

    Raises:
        ValueError: If the file is damaged. The message names the place.
    """
    calibration: dict[str, Calibrator] = {}
    for name, entry in (_read_config(path).get("calibration") or {}).items():
        calibration[name] = _read_head(path, name, entry)
        warn_of(calibration[name].status, f"{path}: head {name!r}: ")
    return calibration


def _to_entry(calibrator: Calibrator) -> Entry:
    if not isinstance(calibrator, Calibrator):
        raise ValueError(f"expected a jaxcal calibrator, got {type(calibrator).__name__}")
    if np.ndim(calibrator.status):
        raise ValueError("it is a batch of calibrators; save each under its own name")
    if calibrator.status == Status.INVALID_INPUT:
        raise ValueError("it was fitted on invalid input")
    entry = calibrator.to_entry()
    loaded = _from_entry(entry)
    if loaded.status != Status.OK:
        raise ValueError("the curve does not rise, so it would change the ranking")
    if loaded.fitted_classes is None and calibrator.fitted_classes is not None:
        return entry | {"fitted_classes": calibrator.fitted_classes}
    return entry


def _from_entry(entry: Any) -> Calibrator:
    if not isinstance(entry, dict):
        raise ValueError(f"expected an object, got {entry!r:.40}")
    methods = Calibrator.methods()
    name = arguments.choice(entry.get("method", "platt"), '"method"', list(methods))
    calibrator = methods[name].calibrator.from_entry(entry)
    if "fitted_classes" in entry:
        remember(calibrator, read_count(entry, "fitted_classes", least=2))
    return calibrator


def _read_head(path: str | os.PathLike[str], name: str, entry: Any) -> Calibrator:
    try:
        return _from_entry(entry)
    except ValueError as error:
        raise ValueError(f"{path}: calibration, head {name!r}: {error}") from None


def _read_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        config = json.loads(Path(path).read_bytes(), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(config, dict):
        raise ValueError(f"{path}: the top level must be a JSON object.")
    if not isinstance(config.get("calibration"), dict | None):
        raise ValueError(f'{path}: "calibration" must be an object with one entry a head.')
    return config


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for key, value in pairs:
        if key in merged:
            raise ValueError(f"the key {key!r} appears twice in one object")
        merged[key] = value
    return merged


def _non_finite(value: Any, place: str) -> Iterator[str]:
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _non_finite(child, f"{place}[{key!r}]")
    elif isinstance(value, float) and not math.isfinite(value):
        yield place


def _replace(target: Path, content: bytes) -> None:
    draft = target.with_name(f".jaxcal-{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target)) from None
    finally:
        draft.unlink(missing_ok=True)
