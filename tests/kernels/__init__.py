"""The numerical tests. A regular package, so that no installed `kernels` can shadow it."""
