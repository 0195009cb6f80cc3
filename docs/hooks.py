"""Adds two things to the site: the changelog, and the docstrings of the names in reference.md."""

import re
from pathlib import Path

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

_ROW = re.compile(r"^\| `([\w.]+)` \|", re.MULTILINE)


def on_files(files: Files, config: MkDocsConfig) -> None:
    """Makes a page of CHANGELOG.md, which lies outside docs/."""
    text = Path(config.docs_dir).with_name("CHANGELOG.md").read_text("utf-8")
    files.append(File.generated(config, "changelog.md", content=text.replace("](docs/", "](")))


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """Follows each section with the docstrings of the names in its table, and links to them."""
    if page.file.src_uri != "reference.md":
        return markdown
    return "".join(
        _ROW.sub(r"| [`\1`][jaxcal.\1] |", section)
        + "".join(f"\n::: jaxcal.{name}\n\n" for name in _ROW.findall(section))
        for section in re.split(r"^(?=## )", markdown, flags=re.MULTILINE)
    )


class Conventions(griffe.Extension):
    """Two habits of this package that mkdocstrings would misread."""

    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        """Only a section called "Examples" is shown as code."""
        if obj.docstring:
            obj.docstring.value = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")

    def on_package(self, *, pkg: griffe.Module, **_: object) -> None:
        """A function that is named after its file, as `top_label` is, is not that file."""
        for name, member in list(pkg.members.items()):
            is_ours = isinstance(member, griffe.Alias) and member.target_path.startswith("jaxcal.")
            if is_ours and member.is_module and name in member.members:
                pkg.set_member(name, griffe.Alias(name, member.final_target[name], parent=pkg))
