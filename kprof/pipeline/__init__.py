"""What the Snakefile calls: the files that a config needs, and the work behind each rule."""
