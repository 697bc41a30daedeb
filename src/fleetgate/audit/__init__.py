"""Checks the stored weights and labels from the records alone. It shares no code with what it checks."""
