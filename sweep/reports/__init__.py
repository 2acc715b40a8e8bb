"""One HTML file on one or more sweeps. docs/report.md describes it.

It is made from the sweep directories alone: without the data set, torch, Ray or MLflow.
"""

from sweep.reports.page import report_html

__all__ = ["report_html"]
