"""Two rackets keep a rally going."""
