"""`kind: llm`: prefill and decode of a causal language model."""
