"""The public name of `kprof.tuning.search`."""

from kprof.tuning.search import Searcher, search

__all__ = ["Searcher", "search"]
