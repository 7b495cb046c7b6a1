"""Each epoch's GPU averages in Keras. Without TensorFlow, set KERAS_BACKEND=torch."""

import keras
import numpy as np

from gpumon.callbacks.tf import TFGpuMonitorCallback

inputs = np.random.default_rng(0).normal(size=(256, 8))
model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(1)])
model.compile(optimizer="sgd", loss="mse")
model.fit(inputs, inputs.sum(axis=1), epochs=2, callbacks=[TFGpuMonitorCallback(delay=0.1)])
