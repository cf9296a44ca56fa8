"""StarCraft-style battles: two small armies fight on an open field."""
