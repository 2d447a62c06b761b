"""Loads the native library and attaches it to ONNX Runtime."""
