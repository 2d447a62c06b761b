"""Real networks for the demo, the tests and the benchmarks. Not part of the wheel."""
