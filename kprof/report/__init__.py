"""The HTML report, drawn from a `reports/` folder alone."""
