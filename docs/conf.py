"""Sphinx's settings. Build the site with ``sphinx-build -W docs build/site``."""

import fastsmooth

project = "fastsmooth"
release = fastsmooth.__version__
html_show_copyright = False

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "myst_parser",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["examples", "_templates"]
templates_path = ["_templates"]

myst_heading_anchors = 3  # Links then use the anchors that a repository browser gives headings.

default_role = "py:obj"
autodoc_typehints = "none"  # The docstrings give the types in words.
numpydoc_show_class_members = False  # The class template lists them.

sphinx_gallery_conf = {
    "examples_dirs": "examples",
    "gallery_dirs": "gallery",
    "filename_pattern": r"\.py$",
    "within_subsection_order": "FileNameSortKey",
    "download_all_examples": False,
    "write_computation_times": False,
    "min_reported_time": float("inf"),
    "abort_on_example_error": True,
}

html_theme = "pydata_sphinx_theme"
html_title = project
html_show_sourcelink = False
html_theme_options = {"header_links_before_dropdown": 6, "navigation_with_keys": False}


def skip_foreign_member(app, what, name, member, is_skipped, options):
    """Omit the methods that a class inherits from scikit-learn or seaborn."""
    is_foreign = str(getattr(member, "__module__", "")).startswith(("sklearn.", "seaborn."))
    return True if is_foreign else None


def hide_fit_signature(app, what, name, member, options, signature, return_annotation):
    """Users get fits from functions, so the classes' constructors are private."""
    return ("", None) if what == "class" and issubclass(member, fastsmooth.Fit) else None


def setup(app):
    app.connect("autodoc-process-signature", hide_fit_signature, priority=100)
    app.connect("autodoc-skip-member", skip_foreign_member)
