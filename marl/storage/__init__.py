"""The run folder: its configuration, checkpoints and metrics, and the upgrade of old formats."""
