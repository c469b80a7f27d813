"""The stories of jobs: what is seen of them, how that is told, and what is kept."""
