"""Joins elementwise nodes to products and to each other, and chooses their types."""
