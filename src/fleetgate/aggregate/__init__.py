"""The server's side of the method, free of I/O.

Each folder holds one kind of part: its interface in `__init__.py`, and a file for each member. In a round they act in
the order check, weighting, merge, optimiser, acceptance. A part is a frozen object with its settings. What it must
remember goes in the `state` that it is handed, which is stored with the round.

Those make the working model. `release/` decides which working models users are handed, in the same way for every arm.
"""
