"""A Keras model with random weights, through tf2onnx."""

import keras
import numpy as np
import tensorflow as tf
import tf2onnx
from keras import layers

from models.catalog import Sample


def keras_crnn(path):
    """Channels-last convolutions, then recurrent layers."""
    keras.utils.set_random_seed(0)
    shape = (32, 64, 3)
    network = keras.Sequential(
        [
            keras.Input(shape),
            layers.Conv2D(32, 3, padding="same", activation="relu"),
            layers.BatchNormalization(),
            layers.MaxPooling2D(),
            layers.SeparableConv2D(64, 3, strides=2, padding="same", activation="swish"),
            layers.Permute((2, 1, 3)),
            layers.Reshape((16, 8 * 64)),
            layers.Bidirectional(layers.LSTM(64, return_sequences=True)),
            layers.GRU(48),
            layers.Dense(10),
        ]
    )
    signature = [tf.TensorSpec((None, *shape), tf.float32, name="input")]
    function = tf.function(lambda x: {"logits": network(x)}, input_signature=signature)
    tf2onnx.convert.from_function(function, signature, opset=17, output_path=str(path))
    rng = np.random.default_rng(0)
    return Sample([{"input": rng.standard_normal((n, *shape), np.float32)} for n in (1, 3)])
