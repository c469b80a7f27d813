"""Who may evict whom, and the fewest victims that make capacity."""
