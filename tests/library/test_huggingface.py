import pytest

pytestmark = pytest.mark.frameworks

KEYS = {
    *("gpu_utilization_percent", "gpu_peak_memory_gib", "gpu_power_watts"),
    *("gpu_temperature_celsius", "gpu_energy_kwh"),
}
TIMINGS = ("runtime", "_per_second")


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@pytest.fixture
def ours(driver):
    from gpumon.callbacks.huggingface import GpuStatsCallback

    return GpuStatsCallback


def trainer_with(*callbacks, folder="out", compute_metrics=None, **options):
    """Returns a Trainer of a linear model, which is evaluated after every second step."""
    import torch
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Linear):
        def forward(self, x, labels):
            guess = super().forward(torch.nn.functional.dropout(x, 0.1, self.training))[:, 0]
            return {"loss": (guess - labels).square().mean(), "logits": guess}

    data = [{"x": [n / 8, 1 - n / 8], "labels": n / 4} for n in range(8)]
    steps = {"max_steps": 8, "logging_steps": 2, "eval_steps": 2, "eval_strategy": "steps"}
    defaults = {"use_cpu": True, "report_to": [], "save_strategy": "no", "learning_rate": 0.2}
    return Trainer(
        model_init=lambda: Model(2, 1),
        args=TrainingArguments(folder, **steps | defaults | options),
        train_dataset=data,
        eval_dataset=data,
        compute_metrics=compute_metrics,
        callbacks=list(callbacks),
    )


def error_of(prediction):
    return {"error": float(abs(prediction.predictions - prediction.label_ids).mean())}


def on_log(function):
    """Returns a callback that calls `function` with each log."""
    from transformers import TrainerCallback

    class Callback(TrainerCallback):
        def on_log(self, args, state, control, logs, **kwargs):
            function(logs)

    return Callback()


def untimed(metrics):
    return {key: None if key.endswith(TIMINGS) else value for key, value in metrics.items()}


@pytest.mark.parametrize("compute_metrics", [None, error_of])
def test_a_search_has_the_same_objectives_and_winner(ours, compute_metrics):
    import optuna

    rates = [1e-5, 0.2, 1e-3]

    def search(*callbacks):
        storage = optuna.storages.InMemoryStorage()
        best = trainer_with(*callbacks, compute_metrics=compute_metrics).hyperparameter_search(
            lambda trial: {"learning_rate": rates[trial.number]},
            n_trials=len(rates),
            backend="optuna",
            storage=storage,
            study_name="rates",
        )
        trials = optuna.load_study(study_name="rates", storage=storage).trials
        return best.run_id, [(trial.value, trial.intermediate_values) for trial in trials]

    winner, objectives = search(ours())
    assert winner == "1"
    assert (winner, objectives) == search()


def test_results_are_the_same_with_and_without_the_callback(ours):
    from transformers import EarlyStoppingCallback
    from transformers.modelcard import parse_log_history

    from tests.library.training import random_states, weights

    def add_own_metric(logs):
        if "eval_loss" in logs:
            logs["eval_root"] = logs["eval_loss"] ** 0.5

    def results(folder, *callbacks):
        trainer = trainer_with(
            *callbacks,
            on_log(add_own_metric),
            EarlyStoppingCallback(2, 0.01),
            folder=folder,
            compute_metrics=error_of,
            max_steps=100,
            save_strategy="steps",
            save_steps=2,
            load_best_model_at_end=True,
            metric_for_best_model="root",
        )
        trained = trainer.train()
        assert trained.global_step < 100
        _, card_table, card_results = parse_log_history(trainer.state.log_history)
        predicted = trainer.predict(trainer.eval_dataset)
        return {
            "train": (trained.global_step, trained.training_loss, untimed(trained.metrics)),
            "best": (trainer.state.best_global_step, trainer.state.best_metric),
            "card": (card_table, card_results),
            "evaluate": untimed(trainer.evaluate()),
            "predict": (predicted.predictions.tolist(), untimed(predicted.metrics)),
            "weights": weights(trainer.model),
            "random": random_states(),
        }

    assert results("a", ours()) == results("b")


def test_every_log_reaches_the_loggers_with_the_keys_in_every_training(ours):
    seen, losses = [], ["loss", "eval_loss", "train_loss"]
    trainer = trainer_with(on_log(lambda logs: seen.append(set(logs))), ours(), max_steps=2)
    trainer.train()
    trainer.train()
    assert [keys & {*KEYS, *losses} for keys in seen] == [{*KEYS, loss} for loss in losses * 2]


def test_a_subclass_changes_no_result_either(ours):
    class Subclass(ours):
        def on_train_begin(self, *arguments, **options):
            super().on_train_begin(*arguments, **options)

    assert not KEYS & set(trainer_with(Subclass()).train().metrics)


def test_a_log_within_a_log_keeps_the_users_own_key_of_the_same_name(ours):
    def log_own_dict(logs):
        if "train_loss" in logs:
            trainer.log(own)

    own = {"gpu_power_watts": -1}
    trainer = trainer_with(on_log(log_own_dict), ours(), max_steps=2)
    assert not KEYS & set(trainer.train().metrics)
    assert own == {"gpu_power_watts": -1, "epoch": 2}


def test_the_trainers_own_loggers_get_the_keys(driver, monkeypatch):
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
