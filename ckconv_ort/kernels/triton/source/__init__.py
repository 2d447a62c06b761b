"""The Triton sources. Only `TritonKernel.compile` imports them, so Triton stays optional.

A lower-case parameter comes from the launch. OP is a `Constants`, fixed when the kernel is built.
A `geometry` is the batch, the forward convolution's `large` input image, its `small` output image
and its pads. The `factors` are the two tensors that a convolution multiplies.
Strings stay out of nested tuples, and out of `len`: Triton 3.6 fails on them.
"""
