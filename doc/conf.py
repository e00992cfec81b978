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

# On these pages, classes show only the members that are listed. Their others are the
# internal protocol, which has no underscores because other packages of skhedge use it.
PUBLIC_MEMBERS = {
    "generated/skhedge.spaces": """bounds center contains cover diameter estimated
        fatness high intrinsic_dims is_convex log_volume low n_dims project radius
        sample volume""",
    "generated/skhedge.losses": """check delta derivatives fixed function
        gradient_at has_gradient lipschitz_on n_dims n_rounds needs_y parts
        proportional quantile rows
        set_rows shape smoothed total value values_at""",
    "generated/skhedge.regularizers": """derivative inverse p signed strong_convexity
        value""",
}


def skip_scikit_learns(app, what, name, member, skip, options):
    home = getattr(member, "__module__", None) or ""
    return home.startswith("sklearn") or name.endswith("_request") or None


def skip_internal_protocol(app, what, name, member, skip, options):
    if what == "class" and app.env.docname in PUBLIC_MEMBERS:
        return name not in PUBLIC_MEMBERS[app.env.docname].split() or None
    return None


def setup(app):
    app.connect("autodoc-skip-member", skip_scikit_learns)
    app.connect("autodoc-skip-member", skip_internal_protocol)
