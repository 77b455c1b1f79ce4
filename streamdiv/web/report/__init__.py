"""The report: the dashboard and a scan's results in one HTML file that needs no network."""

from streamdiv.web.report.writer import write_report

__all__ = ["write_report"]
