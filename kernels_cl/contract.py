"""Contract kernels for GPUs with local memory: the tile record, and the text that it stands for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from kernels_cl.contract_hooks import CHUNK_BYTES, Hooks, gemm_shape, signed_weights_zero
from kernels_cl.source import HALF, Code, Setting, Signature, template
from kernels_cl.tile import Tile, ceil_div
from onert_py.lowering.forms import Contract

Core = Literal["scalar", "mma", "wgmma"]
Feed = Literal["direct", "local", "pipelined"]
_CORE_FILES = {
    "scalar": ["core_scalar.cl"],
    "mma": ["fragments.cu", "core_mma.cu"],
    "wgmma": ["fragments.cu", "core_wgmma.cu"],
}
_FEED_FILES = {"direct": "feed_direct.cl", "local": "feed_local.cl", "pipelined": "feed_pipelined.cu"}


def operand_type(kernel: Contract, core: Core) -> np.dtype:
    """The type in which the source reaches this core."""
    return HALF if kernel.source.dtype.kind == "f" and core != "scalar" else kernel.source.dtype


@dataclass(frozen=True)
class ContractTile(Tile):
    """See templates/contract.cl. A unit is a thread of the scalar core, or a warp of the others.

    The properties also work with arrays for the numbers, which is how thousands of tiles are weighed at once.
    """

    core: Core
    feed: Feed
    rows: int  # of the work-group's tile
    columns: int
    row_units: int
    column_units: int
    slices: int = 1  # sets of units that share the summed axis
    depth: int = 1  # steps that a unit takes in a round
    stages: int = 1  # rounds that local memory holds

    @property
    def portable(self) -> bool:
        return self.core == "scalar"

    @cached_property
    def threads(self) -> int:
        return self.row_units * self.column_units * self.slices * (1 if self.core == "scalar" else 32)

    @cached_property
    def sums(self) -> tuple[int, int]:
        """The rows and columns of sums that one thread holds."""
        rows, columns = self.rows // self.row_units, self.columns // self.column_units
        return (rows, columns) if self.core == "scalar" else (rows // 8, columns // 4)

    @property
    def step_chunks(self) -> int:
        return 1 if self.core == "scalar" else 4

    @cached_property
    def round_chunks(self) -> int:
        return self.step_chunks * self.slices * self.depth

    @cached_property
    def local_bytes(self) -> int:
        spare_rows = 0 if self.core == "wgmma" else 2
        stage = (self.rows + self.columns + spare_rows) * self.round_chunks * CHUNK_BYTES
        partials = self.slices * self.rows * (self.columns + 4) * 4
        needed = np.maximum(self.stages * stage * (self.feed != "direct"), partials * (self.slices > 1))
        return ceil_div(needed, CHUNK_BYTES) * CHUNK_BYTES

    def generate(self, kernel: Contract, setting: Setting) -> Code:
        items, rows, columns, depth = gemm_shape(kernel)
        element, signature = operand_type(kernel, self.core), Signature(kernel, setting)
        rounds = ceil_div(depth * element.itemsize, self.round_chunks * CHUNK_BYTES)
        row_tiles, column_tiles = ceil_div(rows, self.rows), ceil_div(columns, self.columns)
        piece = min(self.sums[1], 8 if self.core != "scalar" and self.slices == 1 else 4)

        hooks, copies = Hooks(kernel, signature, element, rounds * self.round_chunks), self.feed == "pipelined"
        run = self.step_chunks if self.feed == "direct" else self.round_chunks
        interleave = piece if (self.core, self.feed) == ("scalar", "direct") else 1
        parts = [
            hooks.source(copies),
            hooks.weights(copies, column_tiles * self.columns, run, interleave),
            hooks.epilogue(piece),
            *([self._wgmma(element)] if self.core == "wgmma" else []),
            *map(template, _CORE_FILES[self.core]),
            *([template("stage.cl")] if self.feed != "direct" and self.core != "wgmma" else []),
            template("share.cl"),
            template("contract.cl").replace("#include FEED\n", template(_FEED_FILES[self.feed])),
        ]
        floats = element.kind == "f"
        macros = {
            "SUM": "float" if floats else "int",
            "FLOATS": floats,
            **({} if floats else {"DOT": f"dot_{element}", "BYTE": f'"{_ptx_type(element)}"'}),
            "WEIGHTS_ZERO": f"({signed_weights_zero(kernel)})",
            "CONSTANT_WEIGHTS": kernel.weights.data is not None,
            "ROWS": rows,
            "COLUMNS": columns,
            "ROW_TILES": row_tiles,
            "COLUMN_TILES": column_tiles,
            "ROUNDS": rounds,
            "TILE_ROWS": self.rows,
            "TILE_COLUMNS": self.columns,
            "ROW_UNITS": self.row_units,
            "COLUMN_UNITS": self.column_units,
            "SUM_ROWS": self.sums[0],
            "SUM_COLUMNS": self.sums[1],
            "PIECE": piece,
            "SLICES": self.slices,
            "DEPTH": self.depth,
            "STAGES": self.stages,
            "STEP_CHUNKS": self.step_chunks,
            "ROUND_CHUNKS": self.round_chunks,
            "LOCAL_CHUNKS": self.local_bytes // CHUNK_BYTES,
        }
        return signature.code(
            f"{self.core}_{self.feed}",
            "\n".join(parts),
            macros,
            blocks=items * row_tiles * column_tiles,
            threads=self.threads,
            local_bytes=int(self.local_bytes),
        )

    def _wgmma(self, element: np.dtype) -> str:
        """The instruction names every sum, so its text depends on the tile."""
        floats, count = element.kind == "f", self.columns // 2
        kind = "k16.f32.f16.f16" if floats else f"k32.s32.{_ptx_type(element)}.s8"
        sums = [f"{row}[{j + k}]" for j in range(0, count // 2, 2) for row in ("upper", "lower") for k in range(2)]
        outputs = ", ".join(f'"+{"f" if floats else "r"}"({name})' for name in sums)
        registers = ", ".join(f"%{k}" for k in range(count))
        instruction = f"wgmma.mma_async.sync.aligned.m64n{self.columns}{kind}"
        # Add to the sums; for halves also: neither operand is negated or transposed.
        flags = "1, 1, 1, 0, 0" if floats else "1"
        return f"""FUNCTION void KERNEL_wgmma(SUM* upper, SUM* lower, u64 source, u64 weights) {{
    asm volatile("{instruction} {{{registers}}}, %{count}, %{count + 1}, {flags};"
        : {outputs} : "l"(source), "l"(weights));
}}"""


def _ptx_type(element: np.dtype) -> str:
    return "s8" if element == np.int8 else "u8"
