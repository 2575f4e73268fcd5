import skfacebayes

project = "skfacebayes"
release = skfacebayes.__version__
copyright = "2027, the skfacebayes developers"

extensions = ["sphinx.ext.autodoc", "numpydoc", "sphinx_gallery.gen_gallery"]
exclude_patterns = ["_build", "examples"]
default_role = "py:obj"
autodoc_typehints = "none"
numpydoc_show_class_members = False
sphinx_gallery_conf = {
    "examples_dirs": "examples",
    "gallery_dirs": "gallery",
    "download_all_examples": False,
    "abort_on_example_error": True,
    "write_computation_times": False,
    "within_subsection_order": "FileNameSortKey",
}

html_theme = "pydata_sphinx_theme"
html_title = project
html_sidebars = {"**": []}
html_theme_options = {"header_links_before_dropdown": 4}
