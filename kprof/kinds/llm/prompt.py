"""Turns real text into a batch of token rows. One token repeated, or one row, would route to few experts."""

import random
from collections.abc import Callable
from pathlib import Path

from kprof.errors import KprofError, Skip
from kprof.kinds.llm.settings import LlmSettings
from kprof.records.warning import ResultWarning

_TEXT = Path(__file__).with_name("prompt.txt")
_VOCABULARIES = ("vocab.json", "vocab.txt", "*.model", "*.tiktoken")


def token_rows(
    folder: Path, settings: LlmSettings, vocab_size: int | None
) -> tuple[list[list[int]], list[ResultWarning]]:
    return encoded_rows(lambda text: _encode(folder, text, settings.trust_remote_code), settings, vocab_size)


def encoded_rows(
    encode: Callable[[str], tuple[list[int], list[int]] | None], settings: LlmSettings, vocab_size: int | None
) -> tuple[list[list[int]], list[ResultWarning]]:
    """Each row starts at another place in the text, and wraps around at its end."""
    prompt, batch, length = settings.prompt, settings.batch, settings.context + 1
    text, warnings = prompt or _TEXT.read_text(encoding="utf-8"), []
    encoded = encode(text)
    if encoded is None:
        encoded = [], [byte % (vocab_size or 256) for byte in text.encode()]
        warnings.append(
            ResultWarning(
                code="no_tokenizer",
                message="the model has no tokenizer, so the prompt's bytes stand in for its tokens",
                next_step="Give the model its tokenizer if routing should be that of real text.",
            )
        )
    prefix, tokens = encoded
    if not tokens:
        raise KprofError("`prompt` has no tokens in this model's tokenizer: give it some text")
    if vocab_size and (largest := max(prefix + tokens)) >= vocab_size:
        raise KprofError(
            f"the tokenizer gives token {largest}, and the model has {vocab_size}: "
            "put the model's own tokenizer in its folder"
        )
    if prompt and len(prefix) + len(tokens) < batch * (length - 1):
        warnings.append(
            ResultWarning(
                code="short_prompt",
                message=f"`prompt` has {len(tokens)} tokens, and was repeated to fill {batch} x {length - 1}",
                next_step="Give a longer `prompt`: repeated text can route to fewer experts.",
            )
        )
    first = 0 if prompt else random.Random(settings.seed).randrange(len(tokens))
    stride = max(1, len(tokens) // batch)
    rows = [[tokens[(first + row * stride + i) % len(tokens)] for i in range(length)] for row in range(batch)]
    return [(prefix + row)[:length] for row in rows], warnings


def context_warnings(context: int, max_context: int | None, position_table: bool) -> list[ResultWarning]:
    """Past its last position, a model with a table of them cannot run, and any other can still be timed."""
    if not max_context or context < max_context:
        return []
    reason = f"token {context + 1} is past the model's {max_context} positions"
    if position_table:
        raise Skip(reason)
    next_step = f"Only the time is valid. Set `context` below {max_context} for a real output."
    return [ResultWarning("context", reason, next_step)]


def _encode(folder: Path, text: str, remote_code: bool) -> tuple[list[int], list[int]] | None:
    """The special tokens that open a sequence, and the text's own."""
    if (folder / "tokenizer.json").exists():
        from tokenizers import Tokenizer

        fast = Tokenizer.from_file(str(folder / "tokenizer.json"))
        fast.no_truncation()
        fast.no_padding()
        marked, plain = (fast.encode(text, add_special_tokens=special).ids for special in (True, False))
    elif any(any(folder.glob(pattern)) for pattern in _VOCABULARIES):
        from transformers import AutoTokenizer

        slow = AutoTokenizer.from_pretrained(folder, trust_remote_code=remote_code)
        marked, plain = (slow.encode(text, add_special_tokens=special) for special in (True, False))
    else:
        return None
    start = next((i for i in range(len(marked) - len(plain) + 1) if marked[i : i + len(plain)] == plain), 0)
    return marked[:start], plain
