"""Small Keras models that between them use every kind of layer that the exporter handles."""

import keras
from keras import layers


def stack(shape, *body):
    return keras.Sequential([keras.Input(shape), *body])


def head(classes=4, activation=None):
    return [layers.Flatten(), layers.Dense(classes, activation=activation)]


def talk_cnn():
    return stack((28, 28, 1), layers.Conv2D(10, 7, activation="relu"), *head(10))


def activations():
    names = "relu relu6 tanh sigmoid elu selu gelu silu softplus softsign leaky_relu mish"
    body = [layers.Dense(8, activation=name) for name in [*names.split(), "hard_swish"]]
    inputs = keras.Input((6,))
    joined = layers.Concatenate()([layer(inputs) for layer in body])
    return keras.Model(inputs, layers.Dense(3, activation="softmax")(layers.PReLU()(joined)))


def regression():
    hidden = layers.Dense(8, activation="tanh", kernel_regularizer=keras.regularizers.L2(0.1))
    return stack((5,), hidden, layers.Dense(1))


def binary():
    return stack((5,), layers.Dense(8, activation="relu"), layers.Dense(1, activation="sigmoid"))


def strided():
    return stack(
        (16, 13, 3),
        layers.Conv2D(4, 3, padding="same", activation="relu"),
        layers.Conv2D(5, (3, 2), strides=2, padding="same", activation="relu"),
        layers.Conv2D(6, 3, strides=(2, 3), use_bias=False),
        layers.Conv2D(3, 1, strides=2),
        *head(),
        layers.Softmax(),
    )


def dilated():
    return stack(
        (14, 13, 2),
        layers.Conv2D(3, 1),
        layers.Conv2D(4, 3, dilation_rate=2, padding="same", activation="tanh"),
        layers.DepthwiseConv2D(3, dilation_rate=2),
        layers.Conv2D(3, 2, dilation_rate=(3, 1)),
        *head(),
    )


def conv1d():
    return stack(
        (40, 3),
        layers.Conv1D(6, 5, strides=2, activation="relu"),
        layers.MaxPooling1D(2),
        layers.Conv1D(5, 3, padding="causal", dilation_rate=2, activation="relu"),
        layers.AveragePooling1D(2),
        layers.SeparableConv1D(4, 2),
        layers.GlobalMaxPooling1D(),
        layers.Dense(4),
    )


def depthwise():
    return stack(
        (12, 11, 3),
        layers.Conv2D(4, 1),
        layers.DepthwiseConv2D(3, strides=2, padding="same", depth_multiplier=2),
        layers.ReLU(6),
        layers.SeparableConv2D(5, 3, activation="relu"),
        layers.GlobalAveragePooling2D(),
        layers.Dense(4, activation="softmax"),
    )


def wide_depthwise():
    """Its kernel's gradient has more channels than TFLite's depthwise op can take at once."""
    return stack((4, 4, 2), layers.Conv2D(300, 1), layers.DepthwiseConv2D(3), *head())


def pooling():
    return stack(
        (27, 25, 1),
        layers.Conv2D(3, 3, activation="tanh"),
        layers.MaxPooling2D(2),
        layers.MaxPooling2D(3, strides=2, padding="same"),
        layers.AveragePooling2D(3, strides=1, padding="same"),
        layers.MaxPooling2D(2, strides=(3, 1)),
        layers.AveragePooling2D(2),
        *head(),
    )


def residual():
    inputs = keras.Input((10, 10, 3))
    trunk = layers.Conv2D(4, 3, padding="same", activation="relu")(inputs)
    branch = layers.Conv2D(6, 3, strides=2, padding="same", use_bias=False)(trunk)
    branch = layers.ReLU()(layers.BatchNormalization()(branch))
    branch = layers.Conv2D(6, 3, padding="same")(branch)
    joined = layers.ReLU()(layers.Add()([branch, layers.Conv2D(6, 1, strides=2)(trunk)]))
    gate = layers.Dense(6, activation="sigmoid")(
        layers.GlobalAveragePooling2D(keepdims=True)(joined)
    )
    pooled = layers.GlobalAveragePooling2D()(layers.Multiply()([joined, gate]))
    return keras.Model(inputs, layers.Dense(4)(pooled))


def normalisation():
    return stack(
        (6, 6, 2),
        layers.Conv2D(4, 3),
        layers.GroupNormalization(2),
        layers.Flatten(),
        layers.Dense(8),
        layers.LayerNormalization(),
        layers.Dense(8),
        layers.BatchNormalization(),
        layers.UnitNormalization(),
        layers.Dense(4),
    )


def resampling():
    return stack(
        (6, 6, 2),
        layers.Conv2D(3, 3),
        layers.Conv2DTranspose(3, 3, strides=2, padding="same", activation="tanh"),
        layers.Cropping2D(((1, 2), (0, 1))),
        layers.ZeroPadding2D(1),
        layers.UpSampling2D(2),
        *head(),
    )


def recurrent():
    return stack(
        (5, 3),
        layers.Bidirectional(layers.GRU(4, return_sequences=True)),
        layers.LSTM(5),
        layers.Dense(1),
    )


def attention():
    inputs = keras.Input((6, 4))
    tokens = layers.Dense(8)(inputs)
    mixed = layers.Add()([tokens, layers.MultiHeadAttention(2, 4)(tokens, tokens)])
    pooled = layers.GlobalAveragePooling1D()(layers.LayerNormalization()(mixed))
    return keras.Model(inputs, layers.Dense(3)(pooled))


def frozen_backbone():
    backbone = stack(
        (12, 12, 3),
        layers.Conv2D(8, 3, strides=2),
        layers.BatchNormalization(),
        layers.ReLU(),
        layers.DepthwiseConv2D(3),
    )
    backbone.trainable = False
    frozen_between = layers.Dense(6, activation="relu", trainable=False)
    return stack((12, 12, 3), backbone, *head(6, "tanh"), frozen_between, layers.Dense(4))


ALL = {
    build.__name__: build
    for build in (
        *(talk_cnn, activations, regression, binary, strided, dilated, conv1d, depthwise),
        *(wide_depthwise, pooling, residual, normalisation, resampling, recurrent, attention),
        frozen_backbone,
    )
}
