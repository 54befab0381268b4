"""Sphinx settings for `make docs`. The source directory is the repository's root."""

import re

from docutils import nodes
from latex2mathml.converter import convert
from slicer_ae import __version__
from sphinx.application import Sphinx
from sphinx.writers.html5 import HTML5Translator

project, release = "slicer-ae", __version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
include_patterns = ["*.md", "data/README.md", "docs/**", "notebooks/*.ipynb"]
exclude_patterns = ["README.md"]  # index.md includes it

nb_execution_mode = "off"  # the committed outputs, which nbval checks
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

default_role = "literal"
autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_typehints = "none"  # the docstrings give the types
napoleon_use_ivar = True
napoleon_use_rtype = False
strip_signature_backslash = True  # keeps the trailing underscore of a fitted attribute

html_theme = "furo"
html_title = project
html_static_path = ["static"]
html_css_files = ["site.css"]
html_math_renderer = "mathml"
html_show_copyright = False
html_copy_source = False

SPACED_NAME = r'<mo lspace="0.17em" rspace="0.17em">\1</mo>'


def write_mathml(translator: HTML5Translator, node: nodes.Element) -> None:
    """Write an equation as MathML, which a browser renders with no script or network."""
    if isinstance(node, nodes.math_block):
        markup = f'<div class="equation">{convert(node.astext(), display="block")}</div>'
    else:
        markup = convert(node.astext())
    # The converter puts no space around a function's name.
    translator.body.append(re.sub("<m[io]>(log|logit)</m[io]>", SPACED_NAME, markup))
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
