"""Clients that are broken or lie, for researchers to study. Only sites act on a run's faults; no defence reads them."""
