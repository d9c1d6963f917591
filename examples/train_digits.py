"""Trains the CNN of `onert-py demo` with NumPy, quantizes it to int8 and saves it with ModelBuilder.

pip install scikit-learn && python examples/train_digits.py

The data is scikit-learn's copy of the UCI "Optical Recognition of Handwritten Digits" set, by E. Alpaydin and
C. Kaynak (CC BY 4.0). The digits that the demo classifies are held out of training.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_digits

import onert_py
from onert_py.cli.demo import DIGITS, MODEL

HELD_OUT, EPOCHS, BATCH = 200, 40, 32
SHAPES = [(16, 3, 3, 1), (32, 3, 3, 16), (10, 128)]  # two convolutions and a dense layer


def windows(x):
    """The 3x3 patches of an NHWC batch, each flat."""
    patches = sliding_window_view(x, (3, 3), (1, 2)).transpose(0, 1, 2, 4, 5, 3)
    return patches.reshape(*patches.shape[:3], -1)


def forward(layers, x):
    """(what each layer multiplies, what each gives)"""
    (w0, b0), (w1, b1), (w2, b2) = layers
    x0 = windows(x)
    y0 = np.maximum(x0 @ w0.T + b0, 0)
    x1 = windows(y0)
    y1 = np.maximum(x1 @ w1.T + b1, 0)
    x2 = y1.reshape(-1, 2, 2, 2, 2, 32).mean((2, 4)).reshape(-1, 128)
    return (x0, x1, x2), (y0, y1, x2 @ w2.T + b2)


def gradients(layers, x, labels):
    """Of the mean cross-entropy, for each layer's weights and bias."""
    sources, (y0, y1, logits) = forward(layers, x)
    odds = np.exp(logits - logits.max(1, keepdims=True))
    d2 = (odds / odds.sum(1, keepdims=True) - np.eye(10)[labels]) / len(x)
    d1 = (d2 @ layers[2][0]).reshape(-1, 2, 2, 32).repeat(2, 1).repeat(2, 2) / 4 * (y1 > 0)
    taps, d0 = (d1 @ layers[1][0]).reshape(-1, 4, 4, 3, 3, 16), np.zeros_like(y0)
    for row, column in np.ndindex(3, 3):
        d0[:, row : row + 4, column : column + 4] += taps[:, :, :, row, column]
    for source, d in zip(sources, (d0 * (y0 > 0), d1, d2)):
        d = d.reshape(-1, d.shape[-1])
        yield from (d.T @ source.reshape(len(d), -1), d.sum(0))


def train(images, labels, rng):
    """Gradient descent with momentum."""
    sizes = [(shape[0], np.prod(shape[1:])) for shape in SHAPES]
    layers = [(rng.normal(0, (2 / depth) ** 0.5, (units, depth)), np.zeros(units)) for units, depth in sizes]
    parameters = [parameter for layer in layers for parameter in layer]
    velocities = [np.zeros_like(parameter) for parameter in parameters]
    for rate in np.linspace(0.05, 0.002, EPOCHS):
        for batch in np.array_split(rng.permutation(len(images)), len(images) // BATCH):
            slopes = list(gradients(layers, images[batch], labels[batch]))
            for parameter, velocity, slope in zip(parameters, velocities, slopes):
                velocity[:] = 0.9 * velocity - rate * slope
                parameter += velocity
    return layers


def quantized_model(layers, images):
    """Weights get a scale per channel, and activations the range that they have on these images."""
    builder, ranges = onert_py.ModelBuilder(), [(y.min(), y.max()) for y in forward(layers, images)[1]]

    def layer(k, operator, x, **options):
        (weights, bias), (low, high) = layers[k], ranges[k]
        scales, step = np.abs(weights).max(1) / 127, (high - low) / 255
        levels = np.rint(weights / scales[:, None]).astype(np.int8).reshape(SHAPES[k])
        offsets = np.rint(bias / (scales * x.scale)).astype(np.int32)
        inputs = [x, builder.constant(levels, scales), builder.constant(offsets, scales * x.scale)]
        return builder.add(operator, inputs, builder.operand("int8", step, round(-128 - low / step)), **options)

    x = builder.input("image", (1, 8, 8, 1), "int8", 1 / 255, -128)
    for k in (0, 1):
        x = layer(k, "CONV_2D", x, padding="VALID", fused_activation_function="RELU")
    x = builder.add("AVERAGE_POOL_2D", [x], padding="VALID", filter_height=2, filter_width=2, stride_h=2, stride_w=2)
    logits = layer(2, "FULLY_CONNECTED", x)
    return builder.build(builder.add("SOFTMAX", [logits], builder.operand("int8", 1 / 256, -128, "scores"), beta=1.0))


def main():
    rng, data = np.random.default_rng(0), load_digits()
    order = rng.permutation(len(data.target))
    images, labels = data.images[order, :, :, None] / 16, data.target[order]
    model = quantized_model(train(images[HELD_OUT:], labels[HELD_OUT:], rng), images[HELD_OUT:])
    model.description = "Classifies 8x8 digits. Trained on the UCI digits of E. Alpaydin and C. Kaynak (CC BY 4.0)."
    onert_py.save(model, MODEL)
    held_out = (np.rint(images[:HELD_OUT] * 255) - 128).astype(np.int8)
    np.savez_compressed(DIGITS, images=held_out, labels=labels[:HELD_OUT].astype(np.uint8))
    [scores] = onert_py.Session(MODEL).run(held_out)
    print(f"{(scores.argmax(1) == labels[:HELD_OUT]).sum()} of {HELD_OUT} held-out digits are right")


if __name__ == "__main__":
    main()
