"""Choosing victims and evicting them."""
