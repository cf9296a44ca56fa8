"""The afterstates."""
