"""A whole kind, which times the sorting of a list. A test copies this folder to kprof/kinds/sort."""
