"""The dashboard, the single-file report and the HTTP API."""
