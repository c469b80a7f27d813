"""The loops that write allocations of devices, and that take them back."""
