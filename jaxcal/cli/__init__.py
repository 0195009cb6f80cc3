"""The `jaxcal` command. docs/command-line.md is its manual."""

from jaxcal.cli.program import main

__all__ = ["main"]
