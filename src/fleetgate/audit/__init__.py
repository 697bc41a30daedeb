"""The audit: a second implementation of the server's decisions, checked against a run's records.

It shares no code with the aggregation, so what looks like repetition here is the point.
"""
