"""The engine on virtual time, with an API store in memory in place of a cluster."""
