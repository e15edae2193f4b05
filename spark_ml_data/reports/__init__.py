"""Seeing what a dataset holds: an overview, contact sheets, and a check of every cell."""
