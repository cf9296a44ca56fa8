"""Grids of runs, their statistics and reports, and ratings. `docs/studies.md` describes them."""
