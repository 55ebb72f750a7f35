"""`kind: trace`: a profile that was taken on other hardware."""
