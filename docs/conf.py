"""Sphinx settings. The site needs no network, to build or to read."""

import re
import textwrap

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml

import sdrjax

project = html_title = "sdrjax"
extensions = ["myst_parser", "sphinx.ext.autodoc"]
html_theme = "furo"
html_math_renderer = "mathml"
html_show_copyright = False
html_static_path = ["style"]
html_css_files = ["site.css"]
default_role = "py:obj"
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
autodoc_typehints = "none"
toc_object_entries_show_parents = "hide"

SECTION = re.compile(r"^(\w+)\n-{4,}\n", re.MULTILINE)
REFERENCE = re.compile(r"(?<!`)`(\w+)`(?!`)")
ENTRY = re.compile(r"^(\w+(?:, \w+)*)(?: : |$)", re.MULTILINE)


def write_math(translator, node):
    """Browsers draw MathML themselves, and a formula that does not parse stops the build."""
    is_block = isinstance(node, nodes.math_block)
    mathml = tex2mathml(node.astext(), as_block=is_block)
    translator.body.append(f'<div class="math">{mathml}</div>' if is_block else mathml)
    raise nodes.SkipNode


def link(reference):
    """From any module, a public name refers to the top of the package."""
    return f"`~sdrjax.{reference[1]}`" if reference[1] in sdrjax.__all__ else reference[0]


def format_docstring(app, kind, name, member, options, lines):
    """Our docstrings describe an argument on its own line, where numpydoc expects a type."""
    summary, *sections = SECTION.split("\n".join(lines))
    parts = [summary]
    for title, text in zip(sections[::2], sections[1::2], strict=True):
        if title in ("Parameters", "Attributes"):
            text = ENTRY.sub(r"``\1``\n    ", text)
        parts.append(f".. rubric:: {title}\n\n{textwrap.dedent(text)}")
    lines[:] = REFERENCE.sub(link, "\n".join(parts)).splitlines()


def hide_fields(app, kind, name, member, options, signature, returns):
    """Users do not construct results, whose signatures would list private fields."""
    is_result = kind == "class" and ".sklearn." not in name
    return ("", "") if is_result and signature else None


def skip_foreign(app, kind, name, member, skip, options):
    module = getattr(getattr(member, "fget", member), "__module__", None) or ""
    return skip or not module.startswith("sdrjax")


def setup(app):
    app.add_html_math_renderer("mathml", (write_math, None), (write_math, None))
    app.connect("autodoc-process-docstring", format_docstring)
    app.connect("autodoc-process-signature", hide_fields)
    app.connect("autodoc-skip-member", skip_foreign)
