"""The particle tasks: discs that push, collide and talk on a plane, as in mpe2."""
