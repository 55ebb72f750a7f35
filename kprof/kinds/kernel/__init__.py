"""`kind: kernel`: the implementations of one operation, side by side."""
