"""Turns what a user asks for into the complete configuration of a run."""
