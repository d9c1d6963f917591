"""The generated parts of a Contract kernel: how it loads its operands and finishes its sums."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from kernels_cl.printer import VALUE_NAMES, Printer, unguarded_loads, vector
from kernels_cl.source import HALF, Signature, fits_half, indented
from kernels_cl.tile import ceil_div, elements, with_sum
from onert_py.lowering.build import define, reduce
from onert_py.lowering.expr import (
    INT32,
    Expr,
    as_index,
    guard,
    index_value,
    minimum,
    node,
    nonnegative,
    walk,
    within,
)
from onert_py.lowering.forms import Contract, Kernel, constant
from onert_py.lowering.index import Axis, Index, indices, unravel
from onert_py.lowering.quantized import expander

CHUNK_BYTES = 16


def gemm_shape(kernel: Contract) -> tuple[int, int, int, int]:
    """(items, rows, columns, depth). Batch items that share their weights are just more rows."""
    batch, height, width, columns = kernel.shape
    items = batch if kernel.weights.shape[0] > 1 else 1
    return items, batch // items * height * width, columns, math.prod(kernel.weights.shape[2:])


def signed_weights_zero(kernel: Contract) -> int:
    """Unsigned weights are shifted by 128, so that the cores need only signed ones."""
    return kernel.weights_zero - 128 * (kernel.weights.dtype == np.uint8)


def with_weight_sums(kernel: Contract) -> list[Kernel]:
    """The source's zero point times each column's sum must come off. Run-time weights take a kernel for that."""
    if not kernel.source_zero or kernel.weights.data is not None:
        return [kernel]
    weights, (n, _, _, channel) = kernel.weights, indices(kernel.axes)
    sums = define(
        weights.shape[:2],
        INT32,
        lambda at: reduce("add", weights.shape[2:], lambda tap: weights[(*at, *tap)] - kernel.weights_zero),
    )
    total = kernel.sum - sums[n % weights.shape[0], channel] * kernel.source_zero
    return [replace(sums.kernel, operations=kernel.operations), replace(kernel, value=with_sum(kernel.value, total))]


class Hooks:
    """Writes the hooks for operands of type `element`, with the summed axis padded to `chunks` chunks.

    Padding is the operands' zero points, so it adds nothing.
    """

    def __init__(self, kernel: Contract, signature: Signature, element: np.dtype, chunks: int) -> None:
        self.kernel, self.signature, self.element = kernel, signature, element
        items, rows, self.columns, self.depth = gemm_shape(kernel)
        self.item, self.row, self.chunk = Axis(items), Axis(rows), Axis(chunks)
        self.lanes = CHUNK_BYTES // element.itemsize
        self.pixel = unravel(self.item.index * rows + self.row.index, kernel.shape[:3])
        self.group = self.item.index % kernel.weights.shape[0]

    def _taps(self) -> list[tuple[Expr, tuple[Index, ...]]]:
        """For each lane of the chunk: whether it is inside the summed axis, and its (tap y, tap x, channel)."""
        positions = [self.chunk.index * self.lanes + lane for lane in range(self.lanes)]
        return [(nonnegative(self.depth - 1 - k), unravel(k, self.kernel.weights.shape[2:])) for k in positions]

    def _printer(self, axis: Axis, name: str) -> tuple[Printer, str]:
        """A printer for a hook over (item, `axis`, ...), and the start of the hook's parameters."""
        index_type = self.signature.index_type
        printer = Printer(self.signature, {self.item: "item", axis: name, self.chunk: "chunk"})
        return printer, f"PARAMETERS, {index_type} item, {index_type} {name}"

    def _loader(self, hook: str, axis: Axis, lanes: list[Expr], storage: np.dtype, copies: bool) -> str:
        lanes = list(map(expander(), lanes))
        printer, parameters = self._printer(axis, "at")
        parameters += f", {self.signature.index_type} chunk"
        printer.expect(lanes)
        if copies:
            printer.copy_chunk(lanes, storage, "to")
            return f"FUNCTION void KERNEL_copy_{hook}({parameters}, uint4* to) {{\n{indented(printer.lines)}\n}}"
        printer.lines.append(f"return {vector(printer.words(lanes, storage))};")
        return f"FUNCTION uint4 KERNEL_{hook}({parameters}) {{\n{indented(printer.lines)}\n}}"

    def source(self, copies: bool) -> str:
        kernel, window, (n, *pixel) = self.kernel, self.kernel.window, self.pixel
        lanes = []
        for inside, (*tap, channel) in self._taps():
            at = [pixel[k] * window.stride[k] + tap[k] * window.dilation[k] - window.before[k] for k in range(2)]
            for index, extent in zip(at, kernel.source.shape[1:3]):
                inside &= within(index, 0, extent)
            lanes.append(guard(inside, kernel.source[(n, *at, channel)], kernel.source_zero))
        return self._loader("source", self.row, lanes, self.element, copies)

    def weights(self, copies: bool, columns: int, run: int, interleave: int) -> str:
        """Constant weights are laid out as the feed reads them: `run` chunks of a column together, and
        every `interleave`-th column side by side."""
        kernel, column, zero = self.kernel, Axis(columns), signed_weights_zero(self.kernel)
        storage = self.element if self.element.kind == "f" else np.dtype("int8")
        if kernel.weights.data is None:
            at = (self.group, self._clamped(column.index))
            lanes = [
                guard(inside, kernel.weights[(*at, *tap)] + (zero - kernel.weights_zero), zero)
                for inside, tap in self._taps()
            ]
            return self._loader("weights", column, lanes, storage, copies)
        matrix = self._matrix()
        if self.signature.setting.target.fp16 and storage.kind == "f" and fits_half(matrix):
            matrix = matrix.astype(HALF)
        padded = np.full((len(matrix), columns, self.chunk.extent * self.lanes), zero, matrix.dtype)
        padded[:, : self.columns, : self.depth] = matrix
        blocked = padded.reshape(len(matrix), -1, interleave, self.chunk.extent // run, run, self.lanes)
        packed = constant(np.ascontiguousarray(blocked.transpose(0, 3, 2, 1, 4, 5)))
        chunk, own = self.chunk.index, column.index
        place = (self.group, chunk // run, own % interleave, own // interleave, chunk % run)
        return self._loader("weights", column, [packed[(*place, k)] for k in range(self.lanes)], storage, copies)

    def _matrix(self) -> np.ndarray:
        data = self.kernel.weights.data
        assert data is not None
        matrix = data.reshape(-1, self.columns, self.depth)
        return (matrix ^ 128).view(np.int8) if matrix.dtype == np.uint8 else matrix

    def _clamped(self, column: Index) -> Index:
        if column.high < self.columns:
            return column
        return as_index(minimum(index_value(column), self.columns - 1), self.columns)

    def _offsets(self) -> np.ndarray:
        """Per group and column: the bias, and what the source's zero point adds to the sum of raw products."""
        kernel = self.kernel
        offsets = np.broadcast_to(kernel.bias, (kernel.weights.shape[0], self.columns))
        if kernel.source_zero and kernel.weights.data is not None:  # otherwise see with_weight_sums
            centred = self._matrix().sum(2, np.int64) - self.depth * signed_weights_zero(kernel)
            offsets = (offsets - kernel.source_zero * centred).astype(np.int32)
        return np.ascontiguousarray(offsets)

    def epilogue(self, width: int) -> str:
        """Two hooks over pieces of `width` channels: one fetches the other operands, one finishes and stores."""
        kernel, piece, offsets = self.kernel, Axis(ceil_div(self.columns, width)), self._offsets()
        total = kernel.sum
        if offsets.any():
            total += constant(offsets)[self.group, indices(kernel.axes)[3]]
        kernel = replace(kernel, value=with_sum(kernel.value, total))
        channels = [piece.index * width + lane for lane in range(width)]
        places, values = elements(kernel, [(*self.pixel, self._clamped(channel)) for channel in channels])
        sums = [node("sum", total.dtype, attr=lane) for lane in range(width)]
        values = [with_sum(value, own) for value, own in zip(values, sums)]

        index_type = self.signature.index_type
        fetch, parameters = self._printer(self.row, "row")
        fetch, parameters = fetch.nested({piece: "piece"}), f"{parameters}, {index_type} piece"
        finish = fetch.nested({})
        fetch.expect(values)
        loads = unguarded_loads(values, lambda load: not any(expr.op == "sum" for expr in walk(load)))
        fields = [f"{VALUE_NAMES[load.dtype.name]} f{k};" for k, load in enumerate(loads)] or ["int none;"]
        fetched = [fetch.value(load) for load in loads] or ["0"]
        for k, load in enumerate(loads):
            finish.bind(load, f"operands.f{k}")
        for lane, own in enumerate(sums):
            finish.bind(own, f"sums[{lane}]")
        finish.store(places, values, [nonnegative(self.columns - 1 - channel) for channel in channels])
        return f"""typedef struct {{ {" ".join(fields)} }} KERNEL_Operands;
FUNCTION KERNEL_Operands KERNEL_fetch({parameters}) {{
{indented(fetch.lines)}
    const KERNEL_Operands operands = {{{", ".join(fetched)}}};
    return operands;
}}
FUNCTION void KERNEL_finish({parameters}, KERNEL_Operands operands, const SUM* sums) {{
{indented(finish.lines)}
}}"""
