"""The import that the manual shows."""

from kprof.sweep.search import Searcher


def test_the_searcher_is_driven_as_in_the_manual():
    configs = [{"BLOCK": block, "num_warps": warps} for block in range(1, 21) for warps in (2, 4, 8)]
    searcher = Searcher(configs, seed=0)
    for _ in range(8):
        for config in searcher.ask(4):
            searcher.tell(config, 1 + abs(config["BLOCK"] - 13) + abs(config["num_warps"] - 4))
    assert searcher.best == {"BLOCK": 13, "num_warps": 4}
    assert searcher.remaining == len(searcher.untried) == 60 - 32
