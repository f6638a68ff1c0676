"""Drives any ethdev port on the stepped model, through test/programs/shell."""
