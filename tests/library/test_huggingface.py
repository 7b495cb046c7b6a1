import pytest

pytestmark = pytest.mark.frameworks


def test_the_trainers_own_loggers_get_the_keys(driver, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("TENSORBOARD_LOGGING_DIR", "board")
    from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    from gpumon.callbacks.huggingface import GpuStatsCallback

    for gpu, use in zip(driver.gpus, (40, 60), strict=True):
        gpu.set(utilization=use, memory_used=use * 2**29, power_mw=300_000)
    model = GPT2LMHeadModel(GPT2Config(vocab_size=16, n_positions=8, n_embd=8, n_layer=1, n_head=1))
    options = {"max_steps": 4, "logging_steps": 2, "use_cpu": True, "save_strategy": "no"}
    arguments = TrainingArguments("out", report_to=["tensorboard"], **options)
    data = [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 16
    trainer = Trainer(model, arguments, train_dataset=data, callbacks=[GpuStatsCallback()])
    trainer.train()
    logged = EventMultiplexer().AddRunsFromDirectory(".").Reload()
    (run,) = logged.Runs()

    def values(key):
        return [event.value for event in logged.Scalars(run, f"train/{key}")]

    assert set(values("gpu_utilization_percent")) == {50} and set(
        values("gpu_peak_memory_gib")
    ) == {30}
    first, *_, last = values("gpu_energy_kwh")
    assert 0 < first < last == pytest.approx(trainer.state.log_history[-1]["gpu_energy_kwh"])
