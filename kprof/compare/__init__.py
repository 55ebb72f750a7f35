"""Two runs side by side: pairing their jobs, ratios and verdicts."""
