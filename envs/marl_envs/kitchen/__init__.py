"""Overcooked: two cooks share a small kitchen, and serve onion soup."""
