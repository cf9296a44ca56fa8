"""The updates, and the settings and exploration that go with them."""
