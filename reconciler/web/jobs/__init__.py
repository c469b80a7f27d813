"""The routes about jobs. All that they say of one comes from `describing.Describer`."""
