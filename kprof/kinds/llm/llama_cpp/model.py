"""A GGUF model in llama.cpp, and its contexts, each of which holds a cache and runs steps."""

import contextlib
import ctypes
import os
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from kprof.backends.libllama import Observer
from kprof.backends.llama_cpp import LlamaDevice
from kprof.errors import KprofError
from kprof.kinds.llm.settings import LlmSettings
from kprof.measure.sampler import Case, after_calling

ALL_LAYERS = 999
_FLASH_ATTENTION = {None: -1, False: 0, True: 1}


class LlamaModel(contextlib.ExitStack):
    def __init__(self, paths: Sequence[Path], settings: LlmSettings, device: LlamaDevice) -> None:
        super().__init__()
        self.settings, self.device, self.library = settings, device, device.library
        names = (ctypes.c_char_p * len(paths))(*map(os.fsencode, paths))
        layers = ALL_LAYERS if settings.gpu_layers is None else min(settings.gpu_layers, ALL_LAYERS)
        start = time.perf_counter()
        self.handle = self.library.kprof_load(names, len(paths), device.gpu, layers)
        self.load_ms = (time.perf_counter() - start) * 1e3
        if not self.handle:
            fix = "A new architecture needs a newer build, under `libllama`"
            fix += ", and a large model fewer `gpu_layers`" * bool(device.gpu)
            raise self.library.failure(f"load {settings.model}", fix)
        self.callback(self.library.llama_model_free, self.handle)
        self._vocabulary = self.library.llama_model_get_vocab(self.handle)
        self.vocab_size: int = self.library.llama_vocab_n_tokens(self._vocabulary)

    def encode(self, text: str) -> tuple[list[int], list[int]] | None:
        """The special tokens that open a sequence, and the text's own. None without a tokenizer."""
        library, vocabulary, data = self.library, self._vocabulary, text.encode()
        if not library.llama_vocab_type(vocabulary):
            return None
        tokenize = partial(library.llama_tokenize, vocabulary, data, len(data))
        tokens = (ctypes.c_int32 * -tokenize(None, 0, False, False))()
        tokenize(tokens, len(tokens), False, False)
        opens = library.llama_vocab_get_add_bos(vocabulary)
        return [library.llama_vocab_bos(vocabulary)] if opens else [], list(tokens)


class LlamaContext:
    """All but the last token of each row are the prompt. Only a context with an observer has a callback."""

    def __init__(self, model: LlamaModel, rows: list[list[int]], observer: Observer | None = None) -> None:
        settings, device = model.settings, model.device
        self._model, self._library, self._observer = model, model.library, observer
        self._handle = self._library.kprof_context(
            model.handle,
            settings.context + 1,
            settings.batch,
            device.threads,
            device.threadpool,
            _FLASH_ATTENTION[settings.flash_attention],
            (settings.cache_type_k or "f16").encode(),
            (settings.cache_type_v or "f16").encode(),
            observer and ctypes.addressof(observer),
        )
        if not self._handle:
            fix = "Lower `context` or `batch`, or change the cache's types"
            raise self._library.failure(f"make a {'second ' * bool(observer)}cache for {settings.model}", fix)
        model.callback(self._library.llama_free, self._handle)
        self._memory = self._library.llama_get_memory(self._handle)
        if not self._memory or self._library.llama_model_has_encoder(model.handle):
            raise KprofError(
                f"{settings.model} is not a causal language model, so it has no decode step: "
                "profile the model that it was converted from with `kind: module`"
            )
        self.chunk: int = self._library.llama_n_ubatch(self._handle)
        self._prompt = np.array([row[:-1] for row in rows], np.int32)
        self._next = np.array([row[-1:] for row in rows], np.int32)
        self._states: list[ctypes.Array[ctypes.c_char]] = []
        self.prefill = Case("prefill", self._step(self._prompt, 0), partial(after_calling, self._clear))
        decode = self._step(self._next, settings.context)
        # In generation a step follows one for another token. That leaves the graph in the processor's cache,
        # and other experts than this token's.
        self._other = np.array([row[-2:-1] for row in rows], np.int32)
        before = self._step(self._other, settings.context)
        self.decode = Case("decode", decode, partial(after_calling, self._restore, before, self._restore))

    def fill_cache(self, recurrent: bool) -> None:
        """Every decode step then starts from this cache. A recurrent state cannot be cut back, only saved."""
        self._clear()
        self.prefill.run()
        self._states = []
        for sequence in range(len(self._prompt)) if recurrent else ():
            state = ctypes.create_string_buffer(
                self._library.llama_state_seq_get_size(self._handle, sequence)
            )
            self._library.llama_state_seq_get_data(self._handle, state, len(state), sequence)
            self._states.append(state)

    def logits(self) -> np.ndarray:
        """Of the last sequence, after a step."""
        found = self._library.llama_get_logits_ith(self._handle, -1)
        return np.ctypeslib.as_array(found, (self._model.vocab_size,)).copy()

    def decoded_logits(self, tokens: Sequence[int]) -> np.ndarray:
        """At each position of one sequence, decoded token by token. The cache must then be filled again."""
        self._clear()
        rows = []
        for position, token in enumerate(tokens):
            one = np.array([[token]], np.int32)
            self._step(one, position)()
            rows.append(self.logits())
        return np.stack(rows)

    def _step(self, tokens: np.ndarray, first: int) -> "partial[None]":
        return partial(self._run, tokens.ctypes.data, *tokens.shape, first)

    def _run(self, *arguments: int) -> None:
        if status := self._library.kprof_step(self._handle, *arguments):
            raise self._library.failure(f"run a step (status {status})", "Lower `context` or `batch`")

    def _clear(self) -> None:
        self._library.llama_memory_clear(self._memory, False)

    def _restore(self) -> None:
        library, (sequences, depth) = self._library, self._prompt.shape
        if self._states:
            restore = partial(library.llama_state_seq_set_data, self._handle)
            restored = all(restore(state, len(state), index) for index, state in enumerate(self._states))
        else:
            restored = all(library.llama_memory_seq_rm(self._memory, i, depth, -1) for i in range(sequences))
        if not restored:
            raise library.failure("return its cache to the prompt's end", "Try a newer build")
