import skzinb

project, author, release = "skzinb", "The skzinb developers", skzinb.__version__
copyright = "2027, the skzinb developers"
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc"]
exclude_patterns = ["_build"]
html_theme = "furo"
myst_heading_anchors = 3
autodoc_typehints = "none"
numpydoc_show_class_members = False
