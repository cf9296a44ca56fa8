"""The particle tasks on screen: the only part of them that imports pygame."""
