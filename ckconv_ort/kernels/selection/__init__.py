"""Chooses each problem's kernels, by the cost model or from the tuning database."""
