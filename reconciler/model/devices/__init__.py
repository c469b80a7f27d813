"""Dynamic resource allocation: its objects, its selectors, and the search for devices."""
