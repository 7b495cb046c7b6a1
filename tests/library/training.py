"""A tiny Lightning fit."""

import torch


def fit(root, callbacks, on_step=None, loggers=None, workers=0, **options):
    """Trains for two epochs of four batches, and returns the (step, metrics) that were logged."""
    rows = []

    class Rows(root.loggers.Logger):
        name, version = "rows", 0

        def log_hyperparams(self, params):
            pass

        def log_metrics(self, metrics, step=None):
            rows.append((step, metrics))

    class Model(root.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)

        def training_step(self, batch, batch_idx):
            if on_step:
                on_step(self.trainer)
            return self.layer(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.01)

    defaults = {
        "accelerator": "cpu",
        "max_epochs": 2,
        "log_every_n_steps": 1,
        "logger": [Rows(), *(loggers or ())],
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    batches = torch.utils.data.DataLoader(
        torch.ones(4, 2), num_workers=workers, multiprocessing_context="fork" if workers else None
    )
    root.Trainer(callbacks=callbacks, **defaults | options).fit(Model(), batches)
    return rows
