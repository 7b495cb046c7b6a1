"""Statistics for nested, tagged scopes: a replacement for nvitop's ResourceMetricCollector."""

from gpumon.library.collector import ResourceMetricCollector, collect_in_background

__all__ = ["ResourceMetricCollector", "collect_in_background"]
