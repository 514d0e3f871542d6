"""A report as web pages that need no network and run no script."""

import re
from pathlib import Path
from typing import Any

import jinja2
from latex2mathml.converter import convert
from markupsafe import Markup
from nbconvert import HTMLExporter
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from pygments.formatters import HtmlFormatter

from aetlab.support.files import read_json, write_whole

_TEMPLATES = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")), autoescape=True)


class _WithMathML(IPythonRenderer):
    """Browsers draw MathML themselves. nbconvert would leave TeX for MathJax to fetch and draw."""

    def block_math(self, body: str) -> str:
        return convert(body, display="block")

    def inline_math(self, body: str) -> str:
        return convert(body)


def _markdown(source: str) -> str:
    return MarkdownWithMath(renderer=_WithMathML(escape=False, exclude_anchor_links=True)).render(source)


def _heading(notebook: Any) -> str:
    texts = ("".join(cell["source"]) for cell in notebook["cells"] if cell["cell_type"] == "markdown")
    return next(texts, "").partition("\n")[0].lstrip("# ")


def _linked_to_pages(body: str, folder: Path) -> str:
    """A link to a notebook goes to its page, or is plain text if the report has no such page."""

    def link(found: re.Match[str]) -> str:
        return f'<a href="{found[1]}.html">{found[2]}</a>' if (folder / f"{found[1]}.html").exists() else found[2]

    return re.sub(r'<a href="((?:\.\./\w+/)?\d\d_\w+)\.ipynb">(.*?)</a>', link, body)


def notebook_page(executed: Any, name: str, folder: Path) -> str:
    exporter = HTMLExporter(template_name="basic", exclude_input_prompt=True, exclude_output_prompt=True)
    exporter.register_filter("markdown2html", _markdown)
    exporter.log.setLevel("ERROR")  # It warns of the missing descriptions that are filled in below.
    body, _ = exporter.from_notebook_node(executed)
    for output in (output for cell in executed.cells for output in cell.get("outputs", ())):
        if any(kind.startswith("image/") for kind in output.get("data", {})):
            description = Markup.escape(output.data["text/plain"].strip("<>"))
            body = body.replace("No description has been provided for this image", description, 1)
    body = _linked_to_pages(body, folder)
    code_style = HtmlFormatter().get_token_style_defs(".highlight")
    values = {"title": _heading(executed) or name, "name": name, "body": body, "code_style": "\n".join(code_style)}
    return _TEMPLATES.get_template("notebook.html").render(values)


def write_index(folder: Path, profile: str) -> None:
    """Links every notebook that has been rendered to the folder, with its tables."""
    notebooks = [
        {
            "name": path.stem,
            "title": _heading(read_json(path)),
            "tables": sorted(table.stem for table in folder.glob(f"tables/{path.stem[:2]}_*.csv")),
        }
        for path in sorted(folder.glob("*.ipynb"))
        if path.with_suffix(".html").exists()
    ]
    page = _TEMPLATES.get_template("index.html").render(title=f"aetlab: profile {profile}", notebooks=notebooks)
    write_whole(folder / "index.html", page)
