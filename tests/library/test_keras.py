import contextlib
import gc
import io
import os

import pytest

from tests.library.watching import FAST, example, our_threads, warnings_in
from tests.support import wait_for

pytestmark = pytest.mark.frameworks


@pytest.fixture
def keras(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", os.environ.get("KERAS_BACKEND", "torch"))
    import keras

    return keras


def fit(keras, *others):
    import numpy

    from gpumon.callbacks.tf import TFGpuMonitorCallback

    callback = TFGpuMonitorCallback(FAST, {"show_power": True})
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile(optimizer="sgd", loss="mse")
    inputs, callbacks = numpy.ones((8, 2)), [callback, *others]
    return model.fit(inputs, inputs[:, 0], epochs=2, verbose=0, callbacks=callbacks).history


def test_each_epoch_prints_its_averages_and_energy(driver, keras, capsys):
    assert list(fit(keras)) == ["loss"]
    lines = capsys.readouterr().out.splitlines()
    assert [line[:7] for line in lines] == ["", "[0] NVI", "[1] NVI", "Energy:"] * 2
    assert lines[5] == "[0] NVIDIA H100 80GB HBM3 | 61°C,  87 %,  412 / 700 W | 20480 / 81559 MB |"
    assert float(lines[3].split()[1].replace(",", "")) > 0
    wait_for(lambda: not our_threads())
    assert (driver.inits, driver.shutdowns) == (1, 1)


def test_results_are_the_same_with_and_without_the_callback(driver, keras):
    import numpy

    from gpumon.callbacks.tf import TFGpuMonitorCallback
    from tests.library.training import random_states

    def results(*callbacks):
        keras.utils.set_random_seed(1)
        layers = [keras.Input((2,)), keras.layers.Dropout(0.5), keras.layers.Dense(1)]
        model = keras.Sequential(layers)
        model.compile(optimizer=keras.optimizers.SGD(0.3), loss="mse")
        inputs = numpy.random.rand(8, 2)
        data = inputs, inputs[:, 0]
        stopper = keras.callbacks.EarlyStopping(patience=2, restore_best_weights=True)
        saver = keras.callbacks.ModelCheckpoint("best.keras", save_best_only=True)
        options = {"verbose": 0, "callbacks": [*callbacks, stopper, saver]}
        history = model.fit(*data, batch_size=4, epochs=50, validation_data=data, **options).history
        assert 0 < stopper.stopped_epoch < 49
        return {
            "fit": history,
            "best": (stopper.best_epoch, saver.best),
            "evaluate": model.evaluate(*data, return_dict=True, **options),
            "predict": model.predict(inputs, **options).tolist(),
            "weights": [each.tolist() for each in model.get_weights()],
            "random": random_states(),
        }

    assert results(TFGpuMonitorCallback(FAST)) == results()


def test_a_report_that_cannot_be_printed_does_not_end_the_fit(driver, keras, caplog):
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "ascii")):  # it has no °
        assert len(fit(keras)["loss"]) == 2
    assert warnings_in(caplog)


def test_a_failed_fit_lets_go_once_the_callback_is_dropped(driver, keras):
    with pytest.raises(ZeroDivisionError):
        fit(keras, keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: 1 / 0))
    wait_for(lambda: gc.collect() >= 0 and not our_threads())
    assert driver.open_sessions == 0


def test_a_missing_driver_gives_one_warning(driver, keras, caplog):
    driver.fail(9, "nvmlInit")
    assert len(fit(keras)["loss"]) == 2
    assert len(warnings_in(caplog)) == 1


def test_the_example(driver, keras):
    assert example("keras_callback.py").stdout.count("62°C,  80 %") == 2
