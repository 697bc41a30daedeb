"""Who influences whom: a graph-attention server over the states of clients' frozen filters."""
