"""Calls into the NVIDIA driver. Nothing outside this package imports pynvml."""
