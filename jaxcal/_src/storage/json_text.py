"""JSON as text, so that one member can be changed and every other character kept."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

_DEEPEST = 900  # Python's own parser may give up near 1,000.
_TOO_DEEP = "it is nested too deeply"
_PUNCTUATION = re.compile(r"[\s:,]*")


class _Nonstandard(float):
    """The literal NaN or Infinity, as opposed to a number too large for a float."""


def decode(content: bytes) -> str:
    """The text of a JSON file in UTF-8, UTF-16 or UTF-32."""
    return content.decode(json.detect_encoding(content), "surrogatepass")


def encode(text: str) -> bytes:
    """UTF-8, in which a lone surrogate can only be a JSON escape."""
    return text.encode("utf-8", "backslashreplace")


def parse(text: str) -> tuple[Any, str | None]:
    """The value of `text`, and the place of a NaN or Infinity in it. Raises `ValueError`."""
    try:
        value = _DECODER.decode(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    nonstandard, waiting = None, [(value, "", 0)]
    while waiting:
        node, place, depth = waiting.pop()
        if depth > _DEEPEST:
            raise ValueError(_TOO_DEEP)
        if isinstance(node, _Nonstandard):
            nonstandard = place
        elif isinstance(node, dict | list):
            children = node.items() if isinstance(node, dict) else enumerate(node)
            waiting += [(child, f"{place}[{key!r}]", depth + 1) for key, child in children]
    return value, nonstandard


def dump(value: Any) -> str:
    """Standard JSON, indented by two spaces."""
    return json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False)


def member(text: str, key: str) -> str:
    """The text of one member's value, in the text of a valid object."""
    return next(text[span] for name, span in _members(text) if name == key)


def with_members(text: str, values: Mapping[str, str], indent: str) -> str:
    """The text of a valid object, with members replaced or added. `indent` is the object's own."""
    spans = dict(_members(text))
    end = max((span.stop for span in spans.values()), default=text.index("{") + 1)
    added = [f"\n{indent}  {dump(key)}: {values[key]}" for key in values if key not in spans]
    if added:
        rest = f"\n{indent}{text[end:].lstrip()}"
        text = text[:end] + ("," if spans else "") + ",".join(added) + rest
    for key, span in reversed(spans.items()):
        if key in values:
            text = text[: span.start] + values[key] + text[span.stop :]
    return text


def _members(text: str) -> Iterator[tuple[str, slice]]:
    def skip(index: int) -> int:
        return _PUNCTUATION.match(text, index).end()  # type: ignore[union-attr]

    index = skip(text.index("{") + 1)
    while text[index] != "}":
        key, index = _DECODER.raw_decode(text, index)
        span = slice(skip(index), _DECODER.raw_decode(text, skip(index))[1])
        yield key, span
        index = skip(span.stop)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for key, value in pairs:
        if key in merged:
            raise ValueError(f"the key {key!r} appears twice in one object")
        merged[key] = value
    return merged


_DECODER = json.JSONDecoder(
    object_pairs_hook=_without_repeats,
    parse_constant=_Nonstandard,
    parse_int=lambda digits: int(digits) if len(digits) < 640 else float(digits),  # int has a limit
)
