"""What a search found: the data, and its tables, plots and files."""

from autotune.report.report import Report
from autotune.report.trial import Config, Status, Trial

__all__ = ["Config", "Report", "Status", "Trial"]
