"""Runs from Python: training, records as DataFrames, evaluation and plots."""
