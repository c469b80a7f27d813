"""A job is what its owner submitted. Its identity, its state and its clock are all decided here."""
