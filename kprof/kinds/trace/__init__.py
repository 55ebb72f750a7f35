"""`kind: trace`: a profile that was taken elsewhere, or of a script."""
