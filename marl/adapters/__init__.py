"""PettingZoo and Gymnasium environments as batches, and their spaces as flat arrays."""
