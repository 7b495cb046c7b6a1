"""The only place that knows NVML: its calls, classes and error numbers."""
