"""What a language-model job stores beside its timings and spans."""

from kprof.records.store import Record


class Architecture(Record):
    """Sizes as the model's config states them. None where it has no such thing."""

    model_type: str
    layers: int | None = None
    hidden_size: int | None = None
    heads: int | None = None
    kv_heads: int | None = None
    head_size: int | None = None
    key_size: int | None = None  # With latent attention, where `head_size` is that of a value.
    latent_rank: int | None = None
    ffn_size: int | None = None
    vocab_size: int | None = None
    experts: int | None = None
    top_k: int | None = None
    expert_size: int | None = None
    max_context: int | None = None


class Routing(Record):
    """The experts that one step really chose, summed over its MoE layers."""

    bytes_per_expert: int  # In one layer; the mean, where layers differ.
    experts_read: int  # An expert that several tokens of a forward pass chose is read once.
    expert_bytes: int


class LlmFacts(Record):
    architecture: Architecture
    parameters: int | None
    weight_bytes: int
    weight_types: dict[str, int]  # Storage type to bytes.
    implementation: dict[str, str] = {}  # Choices that the backend made, such as the attention kernel.
    load_ms: float
    load_peak_bytes: int | None
    peak_bytes: int | None
    peak_method: str
    routing: dict[str, Routing] = {}  # By phase.
