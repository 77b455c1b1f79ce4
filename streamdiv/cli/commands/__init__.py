"""One module per command, each with a function `command` whose docstring is its help text.

`main` imports all of them to build the parser. They import everything else inside their functions, so that `--help`
and the HTTP client commands do not load NumPy or Numba.
"""
