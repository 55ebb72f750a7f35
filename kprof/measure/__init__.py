"""Sampling, signposts and ceilings. Reaches hardware only through the Device protocol."""
