"""The run folder: its configuration, checkpoints, metrics and saved policies."""
