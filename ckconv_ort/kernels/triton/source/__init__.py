"""The Triton sources. Only `TritonKernel.compile` imports them, so Triton stays optional.

A lower-case parameter takes the manifest's value of that name; an upper-case one is a constant.
"""
