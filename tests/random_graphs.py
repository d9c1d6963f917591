"""Random small graphs. Each step takes a tensor made so far, and adds an operation that fits it or gives None."""

import math

from onert_py import ModelError
from onert_py.selftest.sample import BIAS, Case, data, fixed, positions, weights

# Mostly just off the widths of vectors and tiles.
SIZES = [1, 1, 2, 3, 4, 5, 7, 8, 9]
CHANNELS = [1, 3, 4, 8, 15, 16, 17, 24, 31, 32, 33, 48, 65]
LARGEST = 12_000  # elements
ACTIVATIONS = ["NONE", "NONE", "RELU", "RELU6"]
STEPS = []


def step(weight=1):
    def add(function):
        STEPS.extend([function] * weight)
        return function

    return add


def pick(s, options):
    return options[s.random.integers(len(options))]


def window(s, dilated=True):
    options = {"padding": pick(s, ["SAME", "SAME", "VALID"]), "fused_activation_function": pick(s, ACTIVATIONS)}
    if dilated and s.random.random() < 0.15:
        return options | {"dilation_h_factor": pick(s, [1, 2]), "dilation_w_factor": pick(s, [2, 3])}
    stride = pick(s, [1, 1, 2])
    return options | {"stride_h": stride, "stride_w": pick(s, [stride, stride, 1, 3])}


def taps(s):
    return pick(s, [(1, 1), (1, 1), (3, 3), (3, 3), (5, 5), (2, 3), (1, 4)])


@step(5)
def convolution(s, x, pool):
    return x.rank == 4 and s.op("CONV_2D", x, weights(pick(s, CHANNELS), *taps(s), x.shape[3]), BIAS, **window(s))


@step(3)
def depthwise(s, x, pool):
    if x.rank == 4:
        repeats = pick(s, [1, 1, 1, 2])
        kernel = weights(1, *taps(s), x.shape[3] * repeats, axis=3)
        return s.op("DEPTHWISE_CONV_2D", x, kernel, BIAS, depth_multiplier=repeats, **window(s))


@step()
def transposed(s, x, pool):
    if x.rank == 4:
        shape = [x.shape[0], 2 * x.shape[1], 2 * x.shape[2] - pick(s, [0, 1]), pick(s, CHANNELS)]
        return s.op("TRANSPOSE_CONV", shape, weights(shape[3], *taps(s), x.shape[3]), x, BIAS, stride_h=2, stride_w=2)


@step(2)
def pool_or_resize(s, x, pool):
    if x.rank == 4 and s.random.random() < 0.6:
        size = dict(zip(("filter_height", "filter_width"), taps(s)))
        return s.op(pick(s, ["MAX_POOL_2D", "AVERAGE_POOL_2D"]), x, **size, **window(s, dilated=False))
    if x.rank == 4:
        size = [pick(s, [2 * n, n + 1, (n + 1) // 2]) for n in x.shape[1:3]]
        option = {pick(s, ["half_pixel_centers", "align_corners"]): pick(s, [False, True])}
        return s.op(pick(s, ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"]), x, size, **option)


@step(2)
def dense(s, x, pool):
    if x.rank:
        kernel = weights(pick(s, CHANNELS), x.shape[-1])
        return s.op("FULLY_CONNECTED", x, kernel, BIAS, keep_num_dims=True, fused_activation_function="RELU")


@step()
def product(s, x, pool):
    if 2 <= x.rank <= 5 and s.kind != "uint8":
        other = pick(s, [y for y in pool if y.rank == x.rank and y.shape[-1] == x.shape[-1]])
        return s.op("BATCH_MATMUL", x, other, adj_y=True)


@step(5)
def arithmetic(s, x, pool):
    """With an earlier tensor, or a new one of another rank that stretches or is stretched."""
    fitting = [y for y in pool if all(1 in pair or pair[0] == pair[1] for pair in zip(x.shape[::-1], y.shape[::-1]))]
    shape = [pick(s, [n, n, 1]) if n > 1 else pick(s, [1, 1, 3]) for n in (1, *x.shape)]
    shape = shape[s.random.integers(len(shape) + 1) :][-5:]
    pair = [x, pick(s, [pick(s, fitting), pick(s, fitting), data(*shape), fixed(*shape)])]
    name, activation = pick(s, ["ADD", "ADD", "SUB", "MUL"]), pick(s, ACTIVATIONS)
    options = {} if name == "MUL" else {"pot_scale_int16": False}  # as converters leave it
    return s.op(name, *pair[:: pick(s, [1, -1])], fused_activation_function=activation, **options)


@step(3)
def activation(s, x, pool):
    names = ["RELU", "RELU6", "LOGISTIC", "TANH", *["HARD_SWISH"] * (s.kind != "int16")]
    names += ["SOFTMAX"] * (x.rank > 0 and x.shape[-1] < 512)  # LiteRT aborts on a longer row of near-equal values
    name = pick(s, names)
    y = s.op(name, x)
    return y if name != "HARD_SWISH" or x.scale <= 100 * y.scale else None  # LiteRT refuses scales further apart


@step(2)
def reduction(s, x, pool):
    if x.rank:
        axes = s.random.choice(x.rank, pick(s, [1, 2])).tolist()
        return s.op(pick(s, ["MEAN", "SUM", "REDUCE_MAX"]), x, axes, keep_dims=pick(s, [False, True, True]))


@step(2)
def reshape(s, x, pool):
    shape, left = [], x.size
    for _ in range(pick(s, [0, 1, 2, 3, 3, 3, 4])):
        shape.append(pick(s, [n for n in range(1, 10) if left % n == 0]))
        left //= shape[-1]
    return s.op("RESHAPE", x, [*shape, left])


@step(2)
def transpose(s, x, pool):
    return x.rank and s.op("TRANSPOSE", x, s.random.permutation(x.rank).tolist())


@step(2)
def pad(s, x, pool):
    widths = [[pick(s, [0, 0, 1]), pick(s, [0, 0, 1, 2])] if axis else [0, 0] for axis in range(x.rank)]
    return 0 < x.rank <= 5 and s.op("PAD", x, widths)


@step(2)
def strided_slice(s, x, pool):
    if 0 < x.rank <= 5:
        steps = [pick(s, [1, 1, 1, 2, -1]) for _ in x.shape]
        starts = [pick(s, [0, 0, n // 3]) if step > 0 else n - 1 for n, step in zip(x.shape, steps)]
        return s.op("STRIDED_SLICE", x, starts, [0] * x.rank, steps, end_mask=2**x.rank - 1)


@step(2)
def concatenation(s, x, pool):
    if x.rank:
        axis = pick(s, [x.rank - 1, s.random.integers(x.rank)])

        def fits(y):
            others = y.rank == x.rank and all(a == b for k, (a, b) in enumerate(zip(x.shape, y.shape)) if k != axis)
            return others and (s.kind == "uint8" or y.quantization is x.quantization)

        return s.op("CONCATENATION", x, pick(s, list(filter(fits, pool))), axis=int(axis))


@step()
def gather(s, x, pool):
    if x.rank:
        axis = int(s.random.integers(x.rank))
        return s.op("GATHER", x, positions(pick(s, SIZES), below=x.shape[axis]), axis=axis)


@step()
def split(s, x, pool):
    if x.rank and (counts := [n for n in (2, 3, 4) if x.shape[-1] % n == 0]):
        return pick(s, s.op("SPLIT", -1, x, num_splits=pick(s, counts)))


@step()
def shuffle(s, x, pool):
    return x.rank == 4 and s.kind != "int16" and s.op(pick(s, ["DEPTH_TO_SPACE", "SPACE_TO_DEPTH"]), x, block_size=2)


@step()
def repeat(s, x, pool):
    if 0 < x.rank <= 5 and s.random.random() < 0.5:
        return s.op("MIRROR_PAD", x, [[pick(s, [0, 1]), pick(s, [0, 2])] for _ in x.shape], mode="SYMMETRIC")
    return x.rank and s.op("TILE", x, [pick(s, [1, 1, 2]) for _ in x.shape])


@step()
def leaky(s, x, pool):
    if x.rank == 4 and s.kind != "int16":
        return s.op("PRELU", x, fixed(1, 1, x.shape[3], low=-0.5, high=1))
    return s.op("LEAKY_RELU", x, alpha=0.2)


def graph(s):
    """Its outputs are the tensors that nothing reads, and some that something does."""
    shape = [pick(s, [1, 1, 2, 3]), pick(s, SIZES) + 2, pick(s, SIZES) + 2, pick(s, CHANNELS)]
    pool = [s.tensor(data(*shape[pick(s, [0, 0, 0, 0, 1, 2]) :]))]
    for _ in range(200):
        x = pick(s, [*pool, *pool[-1:] * 2 * len(pool)])
        try:
            result = pick(s, STEPS)(s, x, pool)
        except (ModelError, ValueError):  # such as a window that does not fit, and leaves nothing to calibrate on
            continue
        if result and 0 < math.prod(result.shape) <= LARGEST:
            pool.append(result)
        if len(pool) > 8:
            break
    read = {x for operation in s.builder.build([]).graphs[0].operations for x in operation.inputs}
    return [x for x in pool[1:] if x not in read or x is pool[-1] or s.random.random() < 0.2]


def random_cases(kind, seeds):
    return [Case("random", kind, str(seed), graph) for seed in seeds]
