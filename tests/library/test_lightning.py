import copy
import csv
import importlib
from pathlib import Path
from types import SimpleNamespace

import pytest

import gpumon
from tests.library.watching import FAST, example, our_threads, python, warnings_in
from tests.support import wait_for

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore::UserWarning")]

AT_START = {
    "utilization.gpu (%)": 80,
    "memory.used (MB)": 21248,
    "memory.free (MB)": 81559 - 21248 - 480,
    "utilization.memory (%)": 43,
}
AT_END = AT_START | {"temperature.gpu (°C)": 62, "temperature.memory (°C)": 69}
USE = "device_id: 0/utilization.gpu (%)"
SPAWN = """
import lightning
from lightning.pytorch.demos.boring_classes import BoringModel
from gpumon.callbacks.lightning import GPUStatsMonitor, PyTorchGpuMonitorCallback
lightning.Trainer(
    accelerator="cpu", strategy="ddp_spawn", devices=2, max_steps=2, log_every_n_steps=1,
    callbacks=[GPUStatsMonitor(), PyTorchGpuMonitorCallback()], enable_progress_bar=False,
    logger=lightning.pytorch.loggers.CSVLogger("logs"), limit_val_batches=0,
).fit(BoringModel())
"""


@pytest.fixture(params=["lightning.pytorch", "pytorch_lightning"])
def root(request):
    return importlib.import_module(request.param)


@pytest.fixture
def ours():
    return gpumon.callbacks.lightning


@pytest.fixture
def fit(root, driver):
    from tests.library.training import fit

    return lambda *arguments, **options: fit(root, *arguments, **options)


def on_device_0(readings):
    return {f"device_id: 0/{key}": value for key, value in readings.items()}


def logged_steps(folder):
    with next(folder.rglob("metrics.csv")).open() as file:
        return [row["step"] for row in csv.DictReader(file) if row[USE] == "87.0"]


def test_all_six_flags(fit, ours, driver, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    rows = fit(ours.GPUStatsMonitor(*[True] * 6), workers=2)
    assert [step for step, _ in rows] == [0, 0, 1, 1, 2, 2, 3, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7, 7]
    for epoch in (rows[:9], rows[9:]):
        start, end, later_start, *_, energy = (metrics for _, metrics in epoch)
        assert end.pop("batch_time/intra_step (ms)") > 0
        assert later_start.pop("batch_time/inter_step (ms)") > 0
        assert start == later_start == on_device_0(AT_START)
        assert end == on_device_0(AT_END), "a passive board's fan is left out"
        assert list(energy) == ["device_id: 0/energy (J)"]
        assert energy["device_id: 0/energy (J)"] > 0
    wait_for(lambda: not our_threads())
    assert driver.open_sessions == 0


def test_flags_choose_the_keys(fit, ours, driver):
    driver.install("geforce")
    rows = fit(ours.GPUStatsMonitor(False, False, fan_speed=True), max_epochs=1)
    assert [row for _, row in rows[:-1]] == [{"device_id: 0/fan.speed (%)": driver.gpus[0].fan}] * 4


@pytest.mark.parametrize(("every", "steps"), [(3, [2, 2, 5, 5]), (0, [])])
def test_log_every_n_steps(fit, ours, every, steps):
    rows = fit(ours.GPUStatsMonitor(), log_every_n_steps=every)
    assert [step for step, metrics in rows if USE in metrics] == steps


def steps_with(key, rows):
    return [step for step, metrics in rows if key in metrics]


@pytest.mark.parametrize(
    ("optimizers", "steps_every", "accumulated", "steps"),
    [
        (0, 1, 1, [1, 3, 5, 7]),
        (0, 1, 2, [1, 3]),
        (0, 1, 3, [1, 3]),  # an epoch's last step has only one batch
        (1, 1, 1, [1, 3, 5, 7]),
        (2, 1, 1, [1, 3, 5, 7]),
        (3, 1, 1, [1, 3, 5, 7]),
        (1, 3, 1, [1, 3, 5, 7]),  # the model accumulates gradients by itself
    ],
)
def test_readings_are_logged_at_the_steps_of_the_loss(
    fit, ours, root, optimizers, steps_every, accumulated, steps
):
    from tests.library.training import logging_model

    rows = fit(
        ours.GPUStatsMonitor(),
        model=logging_model(root, optimizers, steps_every),
        log_every_n_steps=2,
        accumulate_grad_batches=accumulated,
    )
    assert steps_with("loss", rows) == steps
    assert steps_with(USE, rows) == sorted(steps * 2)
    assert steps_with("device_id: 0/energy (J)", rows) == steps_with("epoch_loss", rows)


def test_a_resumed_fit_goes_on_at_the_steps_of_the_loss(fit, ours, root):
    from tests.library.training import logging_model

    saver = root.callbacks.ModelCheckpoint("saved")
    fit([saver], model=logging_model(root, 2), max_epochs=1, enable_checkpointing=True)
    rows = fit(ours.GPUStatsMonitor(), model=logging_model(root, 2), resume=saver.best_model_path)
    assert steps_with("loss", rows) == [4, 5, 6, 7]
    assert steps_with(USE, rows) == [4, 4, 5, 5, 6, 6, 7, 7]


def test_results_are_the_same_with_and_without_the_callbacks(driver, ours, root):
    import torch

    from tests.library import training

    def results(folder, *callbacks):
        root.seed_everything(1)
        rows, model = [], training.logging_model(root)
        batches = torch.utils.data.DataLoader(torch.randn(8, 2), batch_size=2, shuffle=True)
        stopper = root.callbacks.EarlyStopping("score", min_delta=0.01, patience=2)
        saver = root.callbacks.ModelCheckpoint(folder, monitor="score")
        trainer = root.Trainer(
            accelerator="cpu",
            max_epochs=50,
            log_every_n_steps=1,
            logger=training.row_logger(root, rows),
            callbacks=[*callbacks, stopper, saver],
        )
        returned = trainer.fit(model, batches, batches)
        assert 0 < stopper.stopped_epoch < 49
        assert bool(steps_with(USE, rows)) == bool(callbacks)
        return {
            "fit": returned,
            "metrics": (dict(trainer.callback_metrics), dict(trainer.logged_metrics)),
            "stopped": stopper.stopped_epoch,
            "best": (Path(saver.best_model_path).name, saver.best_model_score),
            "validate": trainer.validate(model, batches),
            "test": trainer.test(model, batches),
            "predict": torch.cat(trainer.predict(model, batches)).tolist(),
            "own rows": [row for row in rows if not any("device_id" in key for key in row[1])],
            "weights": training.weights(model),
            "random": training.random_states(),
        }

    watched = results("a", ours.GPUStatsMonitor(), ours.PyTorchGpuMonitorCallback(FAST))
    assert watched == results("b")


def test_a_stopping_trainer_logs_its_last_batch(fit, ours):
    def stop(trainer):
        trainer.should_stop = True

    rows = fit(ours.GPUStatsMonitor(), stop, log_every_n_steps=50)
    assert [step for step, metrics in rows if USE in metrics] == [0]


def test_every_logger_gets_the_readings(fit, ours, root):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    board = root.loggers.TensorBoardLogger("board")
    rows = fit(ours.GPUStatsMonitor(), loggers=[board])
    stored = EventAccumulator(board.log_dir).Reload().Scalars(USE)
    assert [(e.step, e.value) for e in stored] == [(step, 87) for step, row in rows if USE in row]
    assert len(stored) == 16


def test_no_logger_raises_the_roots_own_error(fit, ours, root):
    with pytest.raises(root.utilities.exceptions.MisconfigurationException, match="no logger"):
        fit(ours.GPUStatsMonitor(), logger=False)


def test_a_cuda_trainer_logs_only_its_own_devices(driver, ours, root, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,0")
    logged = {}
    trainer = SimpleNamespace(
        loggers=[SimpleNamespace(log_metrics=lambda metrics, step: logged.update(metrics))],
        strategy=SimpleNamespace(root_device=SimpleNamespace(type="cuda")),
        device_ids=[1],
        is_global_zero=True,
        fit_loop=root.Trainer(logger=False).fit_loop,
        _logger_connector=SimpleNamespace(should_update_logs=True),
    )
    callback = ours.GPUStatsMonitor(memory_utilization=False)
    callback.setup(trainer, None, "fit")
    callback.on_train_batch_start(trainer, None, None, 0)
    assert logged == {"device_id: 1/utilization.gpu (%)": 87}


def test_each_epoch_prints_a_new_monitors_averages(fit, ours, driver, capsys):
    callback, monitors = ours.PyTorchGpuMonitorCallback(FAST, {"gpuname_width": 0}), set()
    assert not fit(callback, lambda trainer: monitors.add(callback.monitor))
    assert [monitor.stopped for monitor in monitors] == [True, True]
    lines = capsys.readouterr().out.splitlines()
    assert [line[:15] for line in lines[:3]] == ["", "[0]  61°C,  87 ", "[1]  62°C,  80 "]
    assert [line.startswith("Energy: ") for line in lines] == [False, False, False, True] * 2
    wait_for(lambda: not our_threads())
    assert (driver.inits, driver.shutdowns) == (1, 1)


def test_an_error_passes_and_leaves_no_thread(fit, ours, driver):
    callbacks = [ours.GPUStatsMonitor(), ours.PyTorchGpuMonitorCallback()]

    def fail(trainer):
        assert copy.deepcopy(callbacks)[1].monitor is None
        raise KeyError

    with pytest.raises(KeyError):
        fit(callbacks, fail)
    wait_for(lambda: not our_threads())
    assert driver.open_sessions == 0
    assert USE in fit(callbacks)[0][1], "the callbacks can be used again"


def test_a_gpu_lost_in_training_is_left_out_with_one_warning(fit, ours, driver, caplog):
    callback = ours.GPUStatsMonitor(interval=FAST)

    def lose(trainer):
        driver.gpus[0].fail(15)
        wait_for(lambda: not all(gpu["up"] for gpu in callback._feed.newest().gpus.values()))

    rows = fit(callback, lose)
    assert [USE in metrics for _, metrics in rows] == [True] + [False] * 17
    assert rows[-2][1]["device_id: 1/utilization.gpu (%)"] == 80
    assert len(warnings_in(caplog)) == 1


@pytest.mark.parametrize("cause", ["driver is not loaded", "CUDA_VISIBLE_DEVICES"])
def test_with_no_gpu_there_are_step_times_and_a_warning(
    fit, ours, driver, caplog, monkeypatch, cause
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    if "driver" in cause:
        driver.fail(9, "nvmlInit")
    rows = fit(ours.GPUStatsMonitor(intra_step_time=True))
    assert [list(metrics) for _, metrics in rows] == [["batch_time/intra_step (ms)"]] * 8
    assert [cause in warning for warning in warnings_in(caplog)] == [True]


def test_pytorchs_own_nvml_session_survives(driver):
    import torch

    assert torch.cuda._raw_device_count_nvml() == 2
    monitor = gpumon.GPUStatMonitor()
    assert len(monitor.stop()) == gpumon.device_count() == 2
    wait_for(lambda: not our_threads())
    assert driver.open_sessions == 1


def test_of_two_spawned_ranks_only_the_first_reports(driver, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    assert python("-c", SPAWN).stdout.count("61°C,  87 %") == 1
    assert logged_steps(tmp_path) == ["0", "0", "1", "1"]


def test_the_example(driver, tmp_path):
    assert example("lightning_callbacks.py").stdout.count("Energy: ") == 2
    assert logged_steps(tmp_path) == [str(step) for step in (3, 3, 7, 7, 11, 11, 15, 15)]
