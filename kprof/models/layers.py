"""What each layer of a language model attends to, keeps between steps, and routes its tokens through."""

from collections import Counter
from dataclasses import dataclass, field

from kprof.models.sizes import ModelSizes


@dataclass(frozen=True)
class Heads:
    """As attention multiplies them, so after a latent cache is expanded."""

    heads: int
    kv_heads: int
    key_size: int
    value_size: int


@dataclass(frozen=True)
class Indexer:
    """Sparse attention scores a small key of every position, and attends to the best `top_k`."""

    position_bytes: int
    width: int  # The elements that one query multiplies with one position's key, over all its heads.
    top_k: int | None


@dataclass(frozen=True)
class Attention:
    """Bytes are for one sequence."""

    path: str  # Of its module.
    shape: Heads
    position_bytes: int  # What the cache holds of one position.
    window: int | None = None  # The most positions that the cache hands to one token.
    chunk: int | None = None  # A token sees only the positions of its own chunk.
    cache_of: int | None = None  # The layer whose cache it reads, if it keeps none.
    latent_rank: int | None = None
    latent_size: int | None = None  # With its rotary part.
    indexer: Indexer | None = None

    def cache_bytes(self, context: int) -> int:
        own = 0 if self.cache_of is not None else min(context, self.window or context) * self.position_bytes
        return own + (context * self.indexer.position_bytes if self.indexer else 0)


@dataclass(frozen=True)
class Experts:
    count: int
    top_k: int | None
    input_size: int  # Less than the model's width in a latent MoE.
    expert_size: int
    gated: bool


@dataclass
class Layer:
    attention: list[Attention] = field(default_factory=list)  # Few families have more than one.
    state_bytes: int = 0  # Recurrent and convolution states of one sequence.
    experts: Experts | None = None
    ffn_size: int | None = None  # Of a dense FFN.
    uncounted: str | None = None  # Why a part of its cache is missing here.


@dataclass(frozen=True)
class Layout:
    """A language model as a short pass through it shows it. Without `layers`, `failure` says why."""

    layers: list[Layer] = field(default_factory=list)
    hidden_size: int | None = None
    vocab_size: int | None = None
    ran: frozenset[str] = frozenset()  # The paths of the modules that text goes through.
    failure: str | None = None

    def attention(self) -> list[Attention]:
        return [attention for layer in self.layers for attention in layer.attention]

    def head_shapes(self) -> Counter[Heads]:
        return Counter(attention.shape for attention in self.attention())

    def expert_shapes(self) -> Counter[Experts]:
        return Counter(layer.experts for layer in self.layers if layer.experts)

    def uncounted(self) -> str | None:
        """Why the cache is not known in full."""
        return self.failure or next((layer.uncounted for layer in self.layers if layer.uncounted), None)

    def cache_bytes(self, context: int, batch: int) -> int:
        """With recurrent states. Only a lower bound if something is `uncounted`."""
        states = sum(layer.state_bytes for layer in self.layers)
        return batch * (states + sum(attention.cache_bytes(context) for attention in self.attention()))

    def sizes(self, model_type: str) -> ModelSizes:
        """Where layers differ, those of most layers."""
        found = ModelSizes(model_type=model_type, hidden_size=self.hidden_size, vocab_size=self.vocab_size)
        found.layers = len(self.layers) or None
        found.latent_rank = next((each.latent_rank for each in self.attention() if each.latent_rank), None)
        for shape, _ in self.head_shapes().most_common(1):
            found.heads, found.kv_heads, found.head_size = shape.heads, shape.kv_heads, shape.value_size
            found.key_size = shape.key_size if shape.key_size != shape.value_size else None
        for experts, _ in self.expert_shapes().most_common(1):
            found.experts, found.top_k, found.expert_size = experts.count, experts.top_k, experts.expert_size
        for size, _ in Counter(layer.ffn_size for layer in self.layers if layer.ffn_size).most_common(1):
            found.ffn_size = size
        return found
