"""Gangs that are declared other than by YuniKorn's annotations. A source is one file here."""
