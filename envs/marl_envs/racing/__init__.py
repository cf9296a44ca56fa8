"""Cars with range finders race a lap."""
