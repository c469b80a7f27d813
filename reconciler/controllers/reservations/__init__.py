"""Which waiting work reserves what, from when on, and until when."""
