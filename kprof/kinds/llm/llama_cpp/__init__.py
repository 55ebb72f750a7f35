"""`backend: llama.cpp`: a GGUF model, timed and counted from the graph that llama.cpp builds."""
