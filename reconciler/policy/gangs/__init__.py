"""A gang's life. `advance.py` is the outline."""
