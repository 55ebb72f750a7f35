import hashlib

import pytest

from kprof.errors import KprofError
from kprof.kinds.llm.prompt import token_rows
from kprof.kinds.llm.settings import LlmSettings
from kprof.plan.fingerprint import PACKAGE


def rows(folder, prompt=None, batch=1, length=65, vocab_size=256, seed=0):
    settings = LlmSettings.model_construct(prompt=prompt, batch=batch, context=length - 1, seed=seed)
    found, warnings = token_rows(folder, settings, vocab_size)
    return found, [warning.code for warning in warnings]


def test_rows_are_varied_differ_from_each_other_and_follow_the_seed(tiny):
    found, warnings = rows(tiny("llama"), batch=8)
    assert ({len(row) for row in found}, warnings) == ({65}, [])
    assert len({tuple(row) for row in found}) == 8
    assert min(len(set(row)) for row in found) > 15
    assert found == rows(tiny("llama"), batch=8)[0] != rows(tiny("llama"), batch=8, seed=1)[0]


def test_the_users_prompt_is_read_from_its_start_and_repeated_with_a_warning(tiny):
    [[a, b, c, again]], warnings = rows(tiny("llama"), "abc", length=4)
    assert (b - a, c - a, again, warnings) == (1, 2, a, [])
    assert rows(tiny("llama"), "abc", length=9)[1] == ["short_prompt"]


def test_a_model_without_a_tokenizer_runs_on_bytes_and_says_so(tmp_path):
    assert rows(tmp_path, "abc", length=3, vocab_size=90) == ([[7, 8, 9]], ["no_tokenizer"])


def test_another_models_tokenizer_is_refused(tiny):
    with pytest.raises(KprofError, match="model's own tokenizer"):
        rows(tiny("llama"), vocab_size=16)


def test_the_default_prompt_is_the_released_one():
    """Other words would choose other experts, and a comparison with a stored run would not be fair."""
    text = (PACKAGE / "kinds/llm/prompt.txt").read_bytes()
    assert hashlib.sha256(text).hexdigest()[:16] == "c50b82f883ba3dfd"
