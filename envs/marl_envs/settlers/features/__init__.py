"""The afterstates. A row has up to three blocks: `basic`, `extra` and `trade`.

`rows` fills them, and the other modules hold the reasoning that they share. Stored policies read
these numbers by position, so a feature never changes, and new ones go at the end.
"""
