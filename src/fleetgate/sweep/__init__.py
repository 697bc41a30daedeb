"""Sweeps: each value of some config keys with each of some seeds, on development seeds and without a lock."""
