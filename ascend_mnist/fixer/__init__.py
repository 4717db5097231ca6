"""The steps of `fix`, and its comparison with the original."""
