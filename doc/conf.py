import skhedge

project, author, release = "skhedge", "The skhedge developers", skhedge.__version__
extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
]
default_role, exclude_patterns = "py:obj", ["_build", "_templates"]
templates_path = ["_templates"]
autodoc_typehints, autosummary_ignore_module_all = "none", False
numpydoc_show_class_members = False
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    "abort_on_example_error": True,
    "within_subsection_order": "FileNameSortKey",
}
html_theme_options = {"description": "Online decisions on continuous sets"}


def setup(app):
    def skip_scikit_learns(app, what, name, member, skip, options):
        home = getattr(member, "__module__", None) or ""
        return home.startswith("sklearn") or name.endswith("_request") or None

    app.connect("autodoc-skip-member", skip_scikit_learns)
