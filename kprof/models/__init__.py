"""What the kinds share about models: downloads, checkpoint and GGUF files, and sizes."""
