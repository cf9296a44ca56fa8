"""Settlers: a board game of dice, roads and trade for two to four players."""
