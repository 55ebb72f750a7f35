"""Reads profiles that were taken on other hardware. Loads no numeric library."""
