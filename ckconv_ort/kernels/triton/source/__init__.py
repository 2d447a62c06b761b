"""The Triton sources. Only `TritonKernel.compile` imports them, so Triton stays optional.

A lower-case parameter comes from the launch. OP is a `Constants`, fixed when the kernel is built.
`large` and `small` are the sizes of the forward convolution's input and output image.
Strings stay out of nested tuples, and out of `len`: Triton 3.6 fails on them.
"""
