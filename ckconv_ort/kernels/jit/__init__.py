"""Finds the compilers, runs them in parallel, and caches what they build."""
