"""YuniKorn's REST API, with its routes, field names and units."""
