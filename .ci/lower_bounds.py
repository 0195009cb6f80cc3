"""Prints pip constraints that pin each lower bound of pyproject.toml."""

import re
import tomllib
from pathlib import Path

settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
project = settings["project"]
lists = [project["dependencies"], *project["optional-dependencies"].values()]
for requirements in [settings["build-system"]["requires"], *lists]:
    for requirement in requirements:
        if bound := re.match(r"([\w.-]+)[^;]*?>=\s*([\w.]+)", requirement):
            print(f"{bound[1]}=={bound[2]}")
