"""Plumbing that every package uses: errors, text, processes and references to users' code."""
