"""Run records and models."""
