"""The stages before the lock: P0, P1, tuning and P2."""
