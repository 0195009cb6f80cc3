"""Reading and writing the "calibration" key of a model's config.json."""

import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxcal._files import Location, replacing
from jaxcal._src.base.status import Status, warn_of
from jaxcal._src.calibrators import Chain, PriorShift
from jaxcal._src.decisions import Abstention, PredictionSets
from jaxcal._src.decisions.rules import Rule
from jaxcal._src.inputs import arguments
from jaxcal._src.protocol import registry
from jaxcal._src.protocol.calibrator import Calibrator
from jaxcal._src.protocol.entries import Entry, damaged, read_count
from jaxcal._src.storage import json_text

# The heads that are no method of `Calibrator.methods()`, by the "method" of their entries.
_OTHER_HEADS = {
    "prior_shift": PriorShift,
    "chain": Chain,
    "prediction_sets": PredictionSets,
    "abstention": Abstention,
}


def save_calibration(
    path: Location,
    calibration: Mapping[str, Calibrator | Rule],
    *,
    metadata: Mapping[str, Mapping[str, Any]] | None = None,
) -> None:
    """Stores calibrators by head (a named output of a model) in a JSON file such as config.json.

    Every other key and head stays as it was written, and so do the file's owner and mode. Saves
    from several threads or processes take turns, and each replaces the file atomically.

    Args:
        path: The file. It is created if it is missing.
        calibration: Maps the name of a head to its calibrator, prediction sets or abstention rule.
        metadata: Maps the name of a head to a JSON object to store with it, such as class names.
            It comes back as the loaded calibrator's `head_metadata`, which is also the default.

    Raises:
        InputError: If a calibrator is invalid or does not rise, or the file is damaged.
        OSError: If the file is read-only, or cannot be written. After either error the file is as
            it was.

    Example:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "config.json")
        ...     jaxcal.save_calibration(path, {"spam": jaxcal.Platt(2.0, 0.5)})
        ...     print(*path.read_text().split())
        { "calibration": { "spam": { "a": 2.0, "b": 0.5, "items": 0 } } }
    """
    if not isinstance(calibration, Mapping):
        raise TypeError("calibration must map names to calibrators, as {'head': calibrator} does.")
    metadata = metadata or {}
    if strays := [name for name in metadata if name not in calibration]:
        complaint = f"must map the heads being saved to objects, got {strays[0]!r}."
        raise arguments.bad_option("metadata", complaint)
    texts = {}
    for name, calibrator in calibration.items():
        if not isinstance(name, str):
            raise TypeError(f"The name of a head must be a string, got {name!r}.")
        try:
            entry = _to_entry(calibrator, metadata.get(name))
            texts[name] = json_text.dump(entry).replace("\n", "\n    ")
        except (TypeError, ValueError) as error:
            raise damaged(f"Cannot save head {name!r}: {error}.", "calibration") from None
    with replacing(path, overwrite=True, exclusive=True) as draft:
        content = Path(path).read_bytes() if os.path.exists(path) else b"{}\n"
        draft.write_bytes(_with_heads(path, content, texts))


def load_calibration(path: Location) -> dict[str, Any]:
    """Reads the calibrators that `save_calibration` stored in a JSON file.

    Args:
        path: The file.

    Returns:
        The calibrators and rules by head. A file with none gives an empty dict.

    Raises:
        InputError: If the file is damaged, or names a method that is not registered. The message
            names the place.

    Example:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "config.json")
        ...     _ = path.write_text('{"calibration": {"spam": {"a": 2, "b": 0}}}')
        ...     print(f"{jaxcal.load_calibration(path)['spam'](0.75):.1f}")
        0.9
    """
    _, config, _ = _read_config(path, Path(path).read_bytes())
    calibration = {}
    for name, entry in (config.get("calibration") or {}).items():
        calibration[name] = _read_head(path, name, entry)
        warn_of(calibration[name].status, f"{path}: head {name!r}: ")
    return calibration


def _classes() -> dict[str, Any]:
    """The class that reads each "method"."""
    return _OTHER_HEADS | {name: method.calibrator for name, method in registry.listed().items()}


def _to_entry(head: Any, metadata: Mapping[str, Any] | None) -> Entry:
    if not isinstance(head, Calibrator | Rule):
        raise damaged(f"expected a jaxcal calibrator or rule, got {type(head).__name__}")
    if np.ndim(status := head.status):  # type: ignore[union-attr]
        raise damaged("it is a batch of calibrators; save each under its own name")
    if status == Status.INVALID_INPUT:
        raise damaged("it was fitted on invalid input")
    entry = head.to_entry()
    loaded = _from_entry(entry)
    # By name, since running a notebook's cell again makes a new class.
    given, found = type(head).__name__, type(loaded).__name__
    is_users = type(head).__module__ != "jaxcal"
    if is_users and registry.names_of(type(head)) and given != found:
        raise damaged(f"this {given} would be loaded as a {found}; give it its own entry")
    if loaded.status != Status.OK and not isinstance(loaded, Rule):
        raise damaged("the curve does not rise, so it would change the ranking")
    columns = head.fitted_columns
    if columns and (columns == 2 or loaded.fitted_classes is None):  # Else the entry shows it.
        entry = entry | {"fitted_columns": columns}
    metadata = json.loads(head.notes) if metadata is None else metadata
    if not isinstance(metadata, Mapping):
        raise damaged(f"its metadata must be a dict, got {metadata!r:.40}")
    return entry | {"metadata": dict(metadata)} if metadata else entry


def _from_entry(entry: Any) -> Any:
    if not isinstance(entry, dict):
        raise damaged(f"expected an object, got {entry!r:.40}")
    classes = _classes()
    name = arguments.choice(entry.get("method", "platt"), '"method"', list(classes))
    # Orbax takes arrays, but no NumPy integer, which a status may be.
    head = jax.tree.map(
        lambda leaf: np.asarray(leaf) if isinstance(leaf, np.integer) else leaf,
        classes[name].from_entry(entry),
    )
    fields: dict[str, Any] = {}
    if "fitted_columns" in entry:
        fields["fitted_columns"] = read_count(entry, "fitted_columns", least=1)
    if isinstance(entry.get("metadata"), dict):
        fields["notes"] = json.dumps(entry["metadata"])
    return dataclasses.replace(head, **fields)


def _with_heads(path: Location, content: bytes, heads: Mapping[str, str]) -> bytes:
    """The file's new content, given the text of each new entry."""
    text, config, nonstandard = _read_config(path, content)
    known = list(_classes())
    for name, entry in (config.get("calibration") or {}).items():
        # A method that is not registered here is not damage, and is kept as it is.
        is_foreign = isinstance(entry, dict) and entry.get("method", "platt") not in known
        if name not in heads and not is_foreign:
            _read_head(path, name, entry)
    old = json_text.member(text, "calibration") if config.get("calibration") else "{}"
    new = json_text.with_members(old, heads, indent="  ")
    text = json_text.with_members(text, {"calibration": new}, indent="")
    if nonstandard and (place := json_text.parse(text)[1]):  # Unless it was in a replaced head.
        message = f"{path}: {place} is NaN or infinite, which standard JSON cannot hold."
        raise damaged(message, "path")
    return json_text.encode(text.replace("\r\n", "\n"))


def _read_head(path: Location, name: str, entry: Any) -> Any:
    try:
        return _from_entry(entry)
    except (ValueError, RecursionError) as error:
        raise damaged(f"{path}: calibration, head {name!r}: {error}", "path") from None


def _read_config(path: Location, content: bytes) -> tuple[str, dict[str, Any], str | None]:
    """The text, its value, and the place of any NaN or Infinity."""
    try:
        text = json_text.decode(content)
        config, nonstandard = json_text.parse(text)
    except ValueError as error:
        raise damaged(f"{path} is not valid JSON: {error}", "path") from None
    if not isinstance(config, dict):
        raise damaged(f"{path}: the top level must be a JSON object.", "path")
    if not isinstance(config.get("calibration"), dict | None):
        raise damaged(f'{path}: "calibration" must be an object with one entry a head.', "path")
    return text, config, nonstandard
