"""Who may evict whom, and the fewest victims that free enough capacity."""
