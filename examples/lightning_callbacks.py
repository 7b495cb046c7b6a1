"""GPU readings in Lightning's logger, and each epoch's averages on the terminal."""

import lightning
import torch
from lightning.pytorch.loggers import CSVLogger

from gpumon.callbacks.lightning import GPUStatsMonitor, PyTorchGpuMonitorCallback


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)

    def training_step(self, batch, batch_idx):
        return self.layer(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


if __name__ == "__main__":
    trainer = lightning.Trainer(
        max_epochs=2,
        log_every_n_steps=4,
        logger=CSVLogger("logs"),
        callbacks=[GPUStatsMonitor(temperature=True), PyTorchGpuMonitorCallback(delay=0.1)],
        enable_checkpointing=False,
    )
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(256, 8), batch_size=32))
    print(f"The readings are in {trainer.logger.log_dir}/metrics.csv")
