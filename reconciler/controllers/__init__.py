"""The logic of each loop. A controller does no I/O, owns its state, and imports no other."""
