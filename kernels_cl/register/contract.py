"""Contract kernels: see templates/register_contract.cl."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from kernels_cl.contract_hooks import gemm_shape
from kernels_cl.printer import Printer
from kernels_cl.register.printer import ELEMENT_NAMES, VectorPrinter
from kernels_cl.register.sweep import CPU_ITEMS_PER_CORE, Cut, group_sizes, lanes_of, with_plain_arithmetic
from kernels_cl.source import HALF, STORAGE_NAMES, Code, Setting, Signature, fits_half, indented, template
from kernels_cl.target import Target
from kernels_cl.tile import Tile, ceil_div, elements, with_sum
from onert_py.lowering.build import At, define
from onert_py.lowering.expr import Expr, as_index, guard, index_value, minimum, nonnegative, within
from onert_py.lowering.forms import Contract, Kernel, Tensor, View, constant
from onert_py.lowering.index import Axis, indices, ravel, unravel

LARGEST_PANEL = 128 << 10  # bytes; it lies on the stack of one of the driver's threads
CACHED_WEIGHTS = 192 << 10  # bytes that stay in a core's second-level cache beside the source
SHORT = np.dtype("int16")


def _pair(kernel: Contract, target: Target) -> int:
    """How many places of the summed axis a lane multiplies at once.

    CPUs take two shorts, for which the source must fit in a panel. GPUs take four bytes as they lie in the source.
    """
    if kernel.sum.dtype.kind == "f":
        return 1
    if target.is_cpu:
        return 2 if 2 * gemm_shape(kernel)[3] < LARGEST_PANEL else 1
    return 4 if lanes_of(target) == 4 and kernel.source.shape[3] % 4 == 0 and _has_byte_weights(kernel) else 1


def _has_byte_weights(kernel: Contract) -> bool:
    """Whether the weights are constant and fit in signed bytes once they are centred."""
    data, zero = kernel.weights.data, kernel.weights_zero
    return data is not None and zero - 128 <= int(data.min()) and int(data.max()) < zero + 128


def _packed_shape(kernel: Contract, target: Target) -> tuple[int, ...]:
    (_, _, columns, depth), width, pair = gemm_shape(kernel), lanes_of(target), _pair(kernel, target)
    return kernel.weights.shape[0], ceil_div(columns, width), ceil_div(depth, pair), width, pair


def with_packed_weights(kernel: Contract, target: Target) -> list[Kernel]:
    """Weights that are not constant take a kernel that centres them and lays them out."""
    if kernel.weights.data is not None:
        return [kernel]
    (_, _, columns, depth), shape, weights = gemm_shape(kernel), _packed_shape(kernel, target), kernel.weights
    width, pair = shape[3:]
    last = max(columns - width, 0)  # the first column of the last vector

    def element(at: At) -> Expr:
        group, vector, step, lane, part = at
        column, k = vector * width + lane, step * pair + part
        if columns < width:
            column = as_index(minimum(index_value(lane), columns - 1), columns)
        elif columns % width:
            column = as_index(minimum(index_value(vector * width), last), last + 1) + lane
        value = weights[(group, column, *unravel(k, weights.shape[2:]))] - kernel.weights_zero
        return guard(nonnegative(depth - 1 - k), value, 0)

    packed = define(shape, weights.dtype if weights.dtype.kind == "f" else SHORT, element)
    group, column, *tap = indices(weights.axes)
    k, lane = ravel(tap, weights.shape[2:]), index_value(column) - minimum(index_value(column // width * width), last)
    view = View(weights.axes, packed[group, column // width, k // pair, as_index(lane, width), k % pair], packed.dtype)
    return [replace(packed.kernel, operations=kernel.operations), replace(kernel, weights=view, weights_zero=0)]


def _packed_weights(kernel: Contract, target: Target) -> Tensor:
    data = kernel.weights.data
    if data is None:
        return kernel.weights.value.attr.tensor
    (_, _, columns, depth), (groups, vectors, steps, width, pair) = gemm_shape(kernel), _packed_shape(kernel, target)
    matrix = data.reshape(groups, columns, depth)
    if matrix.dtype.kind != "f":
        matrix = matrix.astype(SHORT) - kernel.weights_zero
        if pair != 2 and _has_byte_weights(kernel):
            matrix = matrix.astype(np.int8)
    elif target.fp16 and fits_half(matrix):
        matrix = matrix.astype(HALF)
    starts = np.minimum(np.arange(vectors) * width, max(columns - width, 0))
    padded = np.pad(matrix, [(0, 0), (0, 0), (0, steps * pair - depth)]) if depth % pair else matrix
    chosen = padded[:, np.minimum(starts[:, None] + np.arange(width), columns - 1)]
    return constant(np.ascontiguousarray(chosen.reshape(groups, vectors, width, steps, pair).swapaxes(2, 3)))


def _source(kernel: Contract) -> Tensor:
    data = kernel.source.data
    return kernel.source.value.attr.tensor if data is None else constant(data)


class _Taps:
    """Where the window's taps lie in the source. Those of a row are one long tap, if none can be padding."""

    def __init__(self, kernel: Contract) -> None:
        window, (_, height, width, channels) = kernel.window, kernel.source.shape
        self.touch = window.dilation[1] == 1
        reach = (kernel.shape[2] - 1) * window.stride[1] + window.size[1] - window.before[1]
        joined = window.size[1] if self.touch and window.before[1] <= 0 and reach <= width else 1
        self.row, self.run = Axis(math.prod(kernel.shape[:3])), joined * channels
        self.axes = Axis(window.size[0]), Axis(window.size[1] // joined)
        n, *pixel = unravel(self.row.index, kernel.shape[:3])
        y, x = (
            pixel[k] * window.stride[k] + self.axes[k].index * window.dilation[k] - window.before[k] for k in (0, 1)
        )
        self.inside, self.offset = within(y, 0, height) & within(x, 0, width), ravel((n, y, x, 0), kernel.source.shape)
        self.padded = self.inside.op != "const" or not self.inside.attr

    def hook(self, signature: Signature) -> str:
        printer = Printer(signature, {self.row: "row", self.axes[0]: "y", self.axes[1]: "x"})
        printer.lines.append(f"return {printer.value(self.inside)} ? {printer.index(self.offset)} : -1;")
        return f"FUNCTION INDEX KERNEL_offset(INDEX row, INDEX y, INDEX x) {{\n{indented(printer.lines)}\n}}"


def _offsets(kernel: Contract, pair: int) -> np.ndarray:
    """Per group and column, what joins the sum: the bias, less the zero point's share if the source is not centred."""
    offsets, data = np.tile(kernel.bias, (kernel.weights.shape[0], 1)), kernel.weights.data
    if pair != 4 or data is None:
        return offsets
    centred = data.sum((2, 3, 4), np.int64) - kernel.weights_zero * gemm_shape(kernel)[3]
    return (offsets - kernel.source_zero * centred).astype(np.int32)


def _finish_hook(kernel: Contract, signature: Signature, width: int, pair: int) -> str:
    row, cut = Axis(math.prod(kernel.shape[:3])), Cut(kernel.shape[3], width)
    printer = VectorPrinter(signature, {row: "row", cut.step: "vector"}, cut.lane, width)
    total = printer.bind_sum(kernel.sum.dtype, "sums")
    plain, offsets = with_plain_arithmetic(kernel), _offsets(kernel, pair)
    point = (*unravel(row.index, kernel.shape[:3]), cut.position)
    if offsets.any():
        total += constant(offsets)[point[0] % len(offsets), cut.position]
    [place], [value] = elements(replace(plain, value=with_sum(plain.value, total)), [point])
    overlap = -kernel.shape[3] % cut.lane.extent
    if overlap and kernel.weights.data is None:
        # Packed weights hold the overlapping columns twice, and the two differ where a trial makes them up.
        printer.expect([value])
        printer.vector(value)
        last = printer.nested({})
        last.store_vector(place, value, overlap)
        printer.lines.append(f"if (vector == {cut.step.extent - 1}) {{ {' '.join(last.lines)} return; }}")
    printer.store_vector(place, value)
    parameters = "PARAMETERS, INDEX row, INDEX vector, JOIN(SUM, WIDTH) sums"
    return f"FUNCTION void KERNEL_finish({parameters}) {{\n{indented(printer.lines)}\n}}"


@dataclass(frozen=True)
class RegisterTile(Tile):
    rows: int
    vectors: int
    span: int  # tiles side by side in one work-item
    panel: bool
    threads: int

    def generate(self, kernel: Contract, setting: Setting) -> Code:
        target, signature, taps = setting.target, Signature(kernel, setting), _Taps(kernel)
        items, rows, _, depth = gemm_shape(kernel)
        groups, all_vectors, _, width, pair = _packed_shape(kernel, target)
        source, weights, floats = _source(kernel), _packed_weights(kernel, target), kernel.sum.dtype.kind == "f"
        padding = constant(np.full(taps.run, kernel.source_zero, setting.storage(source))) if taps.padded else source
        row_tiles, spans = ceil_div(rows, self.rows), ceil_div(all_vectors, self.vectors * self.span)
        macros: dict[str, object] = {
            "INDEX": signature.index_type,
            "FLOATS": floats,
            "SUM": "float" if floats else "int",
            "WIDE": "float" if floats else "short",
            "WIDTH": width,
            "PAIR": pair,
            "DOT": f"dot_{kernel.source.dtype}",
            "COPIED": max(width, 8) if floats else 16,
            "SOURCE_ZERO": f"({kernel.source_zero})",
            "PADDED": taps.padded,
            "PADDING": signature.pointer(padding),
            "TAPS_Y": taps.axes[0].extent,
            "TAPS_X": taps.axes[1].extent,
            "TAPS_TOUCH": taps.touch,
            "RUN": taps.run,
            "ITEMS": items,
            "GROUPS": groups,
            "ROWS": rows,
            "DEPTH": depth,
            "ALL_VECTORS": all_vectors,
            "ROW_TILES": row_tiles,
            "SPANS": spans,
            "TILE_ROWS": self.rows,
            "VECTORS": self.vectors,
            "SPAN": self.span,
            "PANEL": self.panel,
            # On a CPU loops cost next to nothing, and compiling does. A GPU wants its loads together.
            "UNROLL_STEPS": "NO_UNROLL" if target.is_cpu else '_Pragma("unroll 4")',
            # Inlined, the products would lose registers to the epilogue's constants.
            "PHASE": "static __attribute__((noinline))" if target.is_cpu else "FUNCTION",
            "UNROLL_FINISH": "NO_UNROLL" if target.is_cpu else "UNROLL",
        }
        for name, tensor in (("SOURCE", source), ("WEIGHTS", weights)):
            storage = setting.storage(tensor)
            macros |= {
                name: signature.pointer(tensor),
                f"{name}_TYPE": ELEMENT_NAMES[storage.name],
                f"{name}_POINTEE": STORAGE_NAMES[storage.name],
                f"{name}_HALVES": storage == HALF,
            }
        parts = [taps.hook(signature), _finish_hook(kernel, signature, width, pair), template("register_contract.cl")]
        blocks = ceil_div(items * spans * row_tiles, self.threads)
        kind = "vector_panel" if self.panel else "vector_direct"
        return signature.code(kind, "\n".join(parts), macros, blocks=blocks, threads=self.threads)


def register_tiles(kernel: Contract, setting: Setting) -> list[RegisterTile]:
    """The likely best first."""
    target, taps, (items, rows, _, depth) = setting.target, _Taps(kernel), gemm_shape(kernel)
    _, all_vectors, _, width, pair = _packed_shape(kernel, target)
    itemsize = 4 if kernel.sum.dtype.kind == "f" else 2
    registers = 32 if target.vector_bytes == 64 else 16
    wants_panel = setting.storage(_source(kernel)).itemsize < 4 or (taps.run < 32 and depth > taps.run)

    def tiles(height: int, vectors: int) -> list[RegisterTile]:
        if not target.is_cpu:
            return [RegisterTile(height, vectors, 1, False, threads) for threads in group_sizes(target)]
        across = ceil_div(all_vectors, vectors)
        for_cache = ceil_div(across * vectors * width * depth * itemsize, CACHED_WEIGHTS)
        for_cores = ceil_div(target.units * CPU_ITEMS_PER_CORE, items * ceil_div(rows, height))
        span, fits = ceil_div(across, max(for_cache, for_cores)), height * depth * itemsize <= LARGEST_PANEL
        panels = [True] if pair == 2 else [wants_panel, not wants_panel]
        return [RegisterTile(height, vectors, span, panel, 1) for panel in panels if fits or not panel]

    def cycles(tile: RegisterTile) -> float:
        """A step takes its products, its loads or one product's latency, whichever is longest."""
        sums, loads = tile.rows * tile.vectors, tile.rows + tile.vectors
        count = items * ceil_div(rows, tile.rows) * ceil_div(all_vectors, tile.vectors)
        busy = 1 if target.is_cpu else 256  # work-items that one unit needs
        return max(count, target.units * busy) * (max(sums, loads, 8) + loads / 4 + tile.vectors / 4)

    shapes = [
        (height, vectors)
        for height in range(1, min(rows, 12 if target.is_cpu else 4) + 1)
        for vectors in range(1, min(all_vectors, 7 if target.is_cpu else 2) + 1)
        if height * vectors + (vectors if height > 1 else 1) + min(pair, 2) <= registers  # sums, weights, the rest
    ]
    return sorted((tile for shape in shapes for tile in tiles(*shape)), key=cycles)
