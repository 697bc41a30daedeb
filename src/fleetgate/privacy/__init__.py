"""Secure aggregation and differential privacy, free of I/O.

Every secret and all noise here come from the operating system, and never from the run's seed, which the server knows.
"""
