"""One reader for gpumon's logs, `nvidia-smi dmon` and `nvidia-smi --query-gpu`."""
