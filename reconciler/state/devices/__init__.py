"""The cluster's devices: where they are, who has them, and who could."""
