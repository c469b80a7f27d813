"""The dashboard: static files that read the REST API from the browser."""
