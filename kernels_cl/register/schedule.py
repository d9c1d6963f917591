"""The register family's part in scheduling."""

from __future__ import annotations

from collections.abc import Sequence

from kernels_cl.register.contract import register_tiles
from kernels_cl.register.depthwise import depthwise_tiles
from kernels_cl.register.elementwise import vector_tiles
from kernels_cl.source import Setting
from kernels_cl.tile import Tile
from onert_py.lowering.forms import Contract, Depthwise, Kernel, Template, View
from onert_py.lowering.fusion import FusionPolicy


def _can_load(kernel: Template, view: View) -> bool:
    """The source is read through pointers. Run-time weights are laid out by a kernel that can read anything."""
    return view.tensor is not None or view is kernel.weights


# A launch takes as long as some hundred thousand operations in vectors.
POLICY = FusionPolicy(100_000, _can_load)


def tiles(kernel: Kernel, setting: Setting) -> Sequence[Tile]:
    if isinstance(kernel, Contract):
        return register_tiles(kernel, setting)
    if isinstance(kernel, Depthwise):
        return depthwise_tiles(kernel, setting)
    return vector_tiles(kernel, setting)
