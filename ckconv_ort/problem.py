"""The element types, as `passes.LowerToCkOps` takes them."""

from ckconv_ort.ops import DType

__all__ = ["DType"]
