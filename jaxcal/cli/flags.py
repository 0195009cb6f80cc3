"""The flags that say where the data are."""

import dataclasses

from jaxcal.cli import sources

DEFAULT_MEMORY = 500


@dataclasses.dataclass(frozen=True)
class Flags:
    """The input flags of a command, by their names.

    Attributes:
        models: What --logits or --probs gave.
        owns_process: Whether the command may change JAX's settings.
    """

    file: str | None
    models: list[str]
    is_logits: bool
    labels: str = ""
    predicted: str | None = None
    positive: str | None = None
    classes: list[str] | None = None
    weights: str | None = None
    counts: str | None = None
    sampling_weights: str | None = None
    groups: str | None = None
    by: list[str] = dataclasses.field(default_factory=list)
    ignore_label: list[str] = dataclasses.field(default_factory=list)
    drop_missing: bool = False
    skip_lines: int = 0
    decimal_comma: bool = False
    encoding: str | None = None
    separator: str | None = None
    sheet: str | None = None
    scale: float = 1
    max_memory: float = DEFAULT_MEMORY
    owns_process: bool = False

    @property
    def flag(self) -> str:
        return "--logits" if self.is_logits else "--probs"

    @property
    def keyword(self) -> str:
        """The library's name for the predictions."""
        return "logits" if self.is_logits else "y_pred"

    def sources(self) -> sources.Sources:
        """What finds the arrays that the flags name."""
        weights = self.weights, self.counts, self.sampling_weights
        names = [*self.models, self.labels, self.predicted, *weights, self.groups, *self.by]
        options = sources.Options(*(getattr(self, name) for name in sources.Options._fields))
        return sources.Sources(self.file, list(filter(None, names)), options)

    def words(self, model: str) -> list[str]:
        """The arguments with which `jaxcal fit` reads the same data, for one model."""
        words = [] if self.file is None else ["./" * _is_like_flag(self.file) + self.file]
        given = [
            ("--labels", self.labels),
            (self.flag, model),
            ("--predicted", self.predicted),
            ("--positive", self.positive),
            ("--classes", self.classes and ",".join(self.classes)),
            ("--weights", self.weights),
            ("--counts", self.counts),
            ("--sampling-weights", self.sampling_weights),
            ("--groups", self.groups),
            *(("--ignore-label", label) for label in self.ignore_label),
            ("--scale", f"{self.scale:.15g}" if self.scale != 1 else None),
            ("--sheet", self.sheet),
            ("--encoding", self.encoding),
            ("--separator", "tab" if self.separator == "\t" else self.separator),
            ("--skip-lines", str(self.skip_lines) if self.skip_lines else None),
            (
                "--max-memory",
                f"{self.max_memory:.15g}" if self.max_memory > DEFAULT_MEMORY else None,
            ),
        ]
        for flag, value in given:
            if isinstance(value, str):
                words += option(flag, value)
        words += ["--drop-missing"] * self.drop_missing
        return words + ["--decimal-comma"] * self.decimal_comma


def option(flag: str, value: str) -> list[str]:
    """A flag and its value, in a form that is parsed back even if the value starts with a dash."""
    return [f"{flag}={value}"] if _is_like_flag(value) else [flag, value]


def _is_like_flag(word: str) -> bool:
    return word.startswith("-") and word != "-"
