"""What a run stores, and the statistics and tables drawn from it. Loads no numeric library."""
