"""Moves: requeueing running jobs that have somewhere else to go, so that other work can start."""
