"""The windows of the calendar: keeping their room, and clearing it."""
