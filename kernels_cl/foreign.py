"""Wraps the text of a user's kernel, which runs once for each element of its output."""

from __future__ import annotations

from dataclasses import dataclass

from kernels_cl.source import STORAGE_NAMES, Code, Setting, Signature
from kernels_cl.tile import Tile, ceil_div
from onert_py.lowering.foreign import Foreign


@dataclass(frozen=True)
class ForeignTile(Tile):
    threads: int

    def generate(self, kernel: Foreign, setting: Setting) -> Code:
        signature = Signature(kernel, setting)
        named = {f"input{k}": tensor for k, tensor in enumerate(kernel.inputs) if tensor} | {
            "output": kernel.out.tensor
        }
        pointers = "".join(
            f"    {'const ' * (name != 'output')}GLOBAL {STORAGE_NAMES[tensor.dtype.name]}* {name} = "
            f"{signature.pointer(tensor)};\n"
            for name, tensor in named.items()
        )
        body = f"""ENTRY(THREADS) KERNEL(PARAMETERS) {{
    const {signature.index_type} id = ({signature.index_type})BLOCK * THREADS + THREAD;
    if (id >= {kernel.size}) return;
    AWAIT_INPUTS();
{pointers}    {{
{kernel.texts[setting.target.dialect]}
    }}
}}"""
        return signature.code("custom", body, {}, blocks=ceil_div(kernel.size, self.threads), threads=self.threads)
