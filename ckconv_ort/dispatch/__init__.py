"""Single convolutions and their kernels, apart from any model."""
