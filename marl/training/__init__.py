"""The one loop, and what surrounds it: planning, opponents, evaluation and scenarios."""
