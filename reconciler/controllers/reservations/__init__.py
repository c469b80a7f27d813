"""Who holds what, from when on, and until when."""
