"""Kernels written in Triton, compiled ahead of time for either vendor."""
