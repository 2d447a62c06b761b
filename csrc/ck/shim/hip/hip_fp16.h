// CK includes this header but uses nothing from it, and the HIP headers in Triton lack it.
