"""Normalized signals to raw scores. Each statistic has a module, and a row in `table.py`."""
