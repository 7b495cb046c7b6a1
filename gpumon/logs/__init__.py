"""This package reads the logs of gpumon, `nvidia-smi dmon` and `nvidia-smi --query-gpu`."""
