"""From a config file to jobs and their fingerprints. Loads no framework and no numeric library."""
