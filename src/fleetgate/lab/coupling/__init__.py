"""Coupling fits on a table or a demo, and their reports."""
