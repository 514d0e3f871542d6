"""A report as web pages that need no network and run no script."""

import ast
import base64
import contextlib
import itertools
import re
from pathlib import Path
from typing import Any

import jinja2
from latex2mathml.converter import convert
from markupsafe import Markup, escape
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from aetlab.lab.profiles import OVERVIEW
from aetlab.report.pictures import compressed
from aetlab.support.files import read_text, write_whole

_TEMPLATES = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")), autoescape=True)
_NAVIGATION = re.compile(r'<nav class="pages">.*?</nav>', re.DOTALL)
_FINDING = re.compile(r'<div class="finding"><p><b>(.*?)</b>', re.DOTALL)


class _WithMathML(IPythonRenderer):
    """Browsers draw MathML themselves. nbconvert would leave TeX for MathJax to fetch and draw."""

    def block_math(self, body: str) -> str:
        return convert(body, display="block")

    def inline_math(self, body: str) -> str:
        return convert(body)


def _markdown(source: str, attachments: Any = None) -> str:
    renderer = _WithMathML(escape=False, anchor_link_text="#", attachments=attachments)
    return MarkdownWithMath(renderer=renderer).render(source)


def _linked_to_pages(body: str, folder: Path) -> str:
    """A link to a notebook goes to its page, and is plain text until the report has that page."""

    def link(found: re.Match[str]) -> str:
        kind = "href" if (folder / f"{found[1]}.html").exists() else "data-href"
        return f'<a {kind}="{found[1]}.html{found[2] or ""}">'

    return re.sub(r'<a (?:data-)?href="((?:\.\./\w+/)?\d\d_\w+)\.(?:ipynb|html)(#[\w.-]+)?">', link, body)


def _figure(kind: str, data: Any, figures: Path) -> str:
    description = data.get("text/plain", "").strip("<>")
    image = Markup('<img src="data:{};base64,{}" alt="{}">').format(kind, data[kind].strip(), description)
    if not (named := re.fullmatch(r"Figure ([\w.-]+)", description)):
        return image
    if (narrow := Path(f"{figures}_{named[1]}.narrow.png")).exists():
        kind, content = compressed(narrow.read_bytes(), kind == "image/jpeg")
        source = Markup('<source media="(max-width: 600px)" srcset="data:{};base64,{}">')
        image = Markup("<picture>{}{}</picture>").format(source.format(kind, base64.b64encode(content).decode()), image)
    return f'<figure id="figure-{named[1]}">{image}</figure>'


def _output(output: Any, figures: Path) -> str:
    data = output.get("data", {"text/plain": output.get("text", "")})
    for kind in ("text/html", "image/svg+xml"):
        if kind in data:
            return data[kind]
    for kind in ("image/png", "image/jpeg"):
        if kind in data:
            return _figure(kind, data, figures)
    if written := data.get("text/markdown") or data.get("text/latex"):
        return _markdown(written)
    return f"<pre>{escape(data.get('text/plain', ''))}</pre>"


def _parameters_that_ran(defaults: str, injected: str) -> str:
    """The parameters cell, with the profile's values in place of those that it replaces."""
    with contextlib.suppress(SyntaxError):
        given = {ast.unparse(node.targets[0]) for node in ast.parse(injected).body if isinstance(node, ast.Assign)}
        kept = [
            n
            for n in ast.parse(defaults).body
            if not (isinstance(n, ast.Assign) and ast.unparse(n.targets[0]) in given)
        ]
        return "\n".join([*map(ast.unparse, kept), *map(ast.unparse, ast.parse(injected).body)])
    return f"{defaults}\n{injected}"


def _blocks(cells: list[Any], figures: Path) -> list[tuple[str, str]]:
    """Each as its kind and content. `code` is folded, and code from cells tagged `shown` is not."""
    injected = "\n".join(cell.source for cell in cells if "injected-parameters" in cell.metadata.get("tags", ()))
    blocks = []
    for cell in cells:
        tags = cell.metadata.get("tags", ())
        if cell.cell_type == "markdown":
            blocks.append(("text", _markdown(cell.source, cell.get("attachments"))))
        elif "parameters" in tags:
            blocks.append(("parameters", _parameters_that_ran(cell.source, injected)))
        elif cell.cell_type == "code" and "injected-parameters" not in tags:
            outputs = [_output(each, figures) for each in cell.outputs]
            # The finding is at the top already, and the cell that makes room for it is of no interest.
            blocks += [] if "finding" in tags else [("shown" if "shown" in tags else "code", cell.source)]
            blocks += [("output", each) for each in outputs if "finding" in tags or not _FINDING.search(each)]
    return blocks


def notebook_page(executed: Any, name: str, folder: Path) -> str:
    parts, has_lead = [], False
    for kind, same in itertools.groupby(_blocks(executed.cells, folder / "figures" / name[:2]), lambda each: each[0]):
        contents = [content for _, content in same]
        if kind in ("text", "output"):
            for content in contents:  # After each piece of text, one figure or table leads, and the rest are folded.
                shown = content.replace("<details open>", "<details>") if has_lead else content
                parts.append(f'<div class="{kind}">{shown}</div>')
                has_lead = kind == "output"
            continue
        code = highlight("\n\n".join(contents), PythonLexer(), HtmlFormatter())
        summary = "The parameters that ran" if kind == "parameters" else "Code"
        parts.append(code if kind == "shown" else f'<details class="code"><summary>{summary}</summary>{code}</details>')
    body = _linked_to_pages("\n".join(parts), folder)
    texts = (cell.source for cell in executed.cells if cell.cell_type == "markdown")
    sections = [
        (anchor, Markup(title))
        for anchor, title in re.findall(r'<h2 id="(.*?)">(.*?)<a class="anchor-link"', body, re.DOTALL)
    ]
    opening, mark, rest = body.partition('<h2 id="')
    return _TEMPLATES.get_template("notebook.html").render(
        title=next(texts, "").partition("\n")[0].lstrip("# ") or name,
        name=name,
        opening=opening,
        sections=sections,
        rest=mark + rest,
        code_style="\n".join(HtmlFormatter().get_token_style_defs(".highlight")),
    )


def write_index(folder: Path, profile: str) -> None:
    """Joins the folder's pages to each other. The front page is the overview, if there is one, and a list of them."""
    paths = [path for path in sorted(folder.glob("*.html")) if path.with_suffix(".ipynb").exists()]
    texts, pages = {path.stem: read_text(path) for path in paths}, []
    for name, text in texts.items():
        title, finding = re.search("<title>(.*?)</title>", text, re.DOTALL), _FINDING.search(text)
        pages.append(
            {"name": name, "title": Markup(title[1] if title else ""), "finding": Markup(finding[1] if finding else "")}
        )
    for page, following in zip(pages, [*pages[1:], None], strict=False):
        links = _TEMPLATES.get_template("navigation.html").render(page=page, following=following)
        old = texts[page["name"]]
        if (new := links.join(_linked_to_pages(part, folder) for part in _NAVIGATION.split(old))) != old:
            write_whole(folder / f"{page['name']}.html", new)
    front = re.search("<main>(.*)</main>", _linked_to_pages(texts.get(OVERVIEW, ""), folder), re.DOTALL)
    others = [page for page in pages if page["name"] != OVERVIEW]
    values = {"title": f"aetlab: profile {profile}", "front": front[1] if front else "", "pages": others}
    write_whole(folder / "index.html", _TEMPLATES.get_template("index.html").render(values))
