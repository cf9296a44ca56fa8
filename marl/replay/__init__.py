"""The joint replay buffer, its ways of sampling, and the views that it shows to networks."""
