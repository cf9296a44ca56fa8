"""Grids of runs, searches for settings, and their statistics and reports."""
