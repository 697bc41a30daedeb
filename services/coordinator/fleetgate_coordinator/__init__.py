"""The coordinator of a peer run."""
