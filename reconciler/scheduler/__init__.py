"""Who goes first, what will be free when, and what to do about a request. All of it is pure."""
