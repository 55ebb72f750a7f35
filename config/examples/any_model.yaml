# Profiles one forward pass of models that are given by name, eagerly and as a replay.
#   kprof run config/examples/any_model.yaml
# Inputs come from each model's own processor or config. docs/reference.md describes every key.
experiments:
  - name: embeddings
    kind: module
    model: sentence-transformers/all-MiniLM-L6-v2
    batch: [1, 8] # A job for each.
    context: 128 # Tokens in each row.
  - name: vision
    kind: module
    model: google/vit-base-patch16-224
  - name: speech
    kind: module
    model: openai/whisper-tiny
  - name: translation
    kind: module
    model: google-t5/t5-small
    decoder_context: 32
