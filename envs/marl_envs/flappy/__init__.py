"""Birds flap through pipes."""
