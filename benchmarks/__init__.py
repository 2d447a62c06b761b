"""Comparisons with peers, to run from the checkout as `python -m benchmarks.NAME`."""
