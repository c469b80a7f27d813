"""A gang's life: its slots, placeholders and clock. `advance.py` is the outline."""
