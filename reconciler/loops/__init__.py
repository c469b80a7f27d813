"""The daemon's driver: runs the engine's controllers on asyncio, against the API server."""
