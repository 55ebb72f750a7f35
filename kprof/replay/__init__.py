"""Captures a function of tensors as a graph, and gives the replayed ops their eager labels."""
