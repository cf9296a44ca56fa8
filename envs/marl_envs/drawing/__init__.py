"""What every environment draws with. Only `draw.py` files and the viewer import it."""
