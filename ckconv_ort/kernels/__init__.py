"""Chooses and compiles GPU kernels. Knows problems and targets, never graphs."""
