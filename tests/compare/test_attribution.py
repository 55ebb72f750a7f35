from kprof.compare.attribution import attribute_pairs
from kprof.records.timing import OTHER, REMAINDER, Span


def spans(attn, mlp, rest):
    times = {("attn", "attention"): attn, ("mlp", "ffn"): mlp, (REMAINDER, OTHER): rest}
    return [
        Span(phase="eager", stage=stage, layer_kind=kind, self_ms=ms) for (stage, kind), ms in times.items()
    ]


def test_a_pair_whose_stages_do_not_add_up_counts_only_if_no_other_does():
    sound, disturbed = (spans(5, 5, 0), spans(5, 6, 0)), (spans(5, 5, 0), spans(5, 6, 11))
    (first, *_), doubt = attribute_pairs([sound, disturbed, ([], [])], 10, 1.1)
    assert (first.stage, round(first.share, 6), doubt) == ("mlp", 1, None)
    assert "add up to 50%" in attribute_pairs([disturbed], 10, 1.1)[1]
