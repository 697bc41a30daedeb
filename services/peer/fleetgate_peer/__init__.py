"""An edge server of a peer run."""
