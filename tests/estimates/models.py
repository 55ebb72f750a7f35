"""Costs of models that are read once for all tests."""

import json
import tempfile
from functools import cache
from pathlib import Path

from tests.models.families import write_config

# The sizes of Llama 3.1 8B, but for its depth.
WIDE = {"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8}
WIDE |= {"num_hidden_layers": 2, "vocab_size": 128256, "tie_word_embeddings": False, "dtype": "bfloat16"}
LAYER_WEIGHTS = 4096 * (2 * 4096 + 2 * 1024 + 3 * 14336)
TABLE_WEIGHTS, NORM_WEIGHTS = 4096 * 128256, 5 * 4096


def costs(family, **changes):
    return _read(family, json.dumps(changes))


def wide(**changes):
    return costs("llama", **WIDE | changes)


@cache
def _read(family, changes):
    from kprof.kinds.estimate.run import read_model

    with tempfile.TemporaryDirectory() as folder:
        return read_model(write_config(Path(folder), family, **json.loads(changes)), "it")
