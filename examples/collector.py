"""Statistics for each epoch and batch, as with nvitop's collector."""

import time

from gpumon import CudaDevice, ResourceMetricCollector

collector = ResourceMetricCollector(CudaDevice.all(), interval=0.1)

for epoch in range(2):
    with collector("train"):
        for _ in range(5):
            with collector("batch"):
                time.sleep(0.1)  # your step goes here
                batch = collector.collect()  # wandb.log(batch, step=step)
        metrics = collector.collect()
    print(f"epoch {epoch}")
    for key, value in metrics.items():
        if key.endswith(("gpu_utilization (%)/mean", "energy (J)")):
            print(f"  {key}: {value:.1f}")
