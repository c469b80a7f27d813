"""Small typed values parsed from API JSON and from queues.yaml."""
