"""Checks the implementations of one kernel, and times them side by side."""
