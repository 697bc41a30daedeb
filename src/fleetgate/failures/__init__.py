"""Where a driver fails: the cause of each unsafe episode, and the scenario in which it is worst."""
