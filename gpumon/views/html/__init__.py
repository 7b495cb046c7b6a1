"""Pages, for --html and for gpumon serve."""
