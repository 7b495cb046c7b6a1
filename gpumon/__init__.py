"""Record NVIDIA GPUs. Only the names listed in docs/ are public."""

__version__ = "0.1.0"
