"""The windows of the calendar: keeping their capacity, and clearing it."""
