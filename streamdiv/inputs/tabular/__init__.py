"""Building blocks for tabular files (CSV, workbooks, DuckDB), and the reader of the sensors table."""
