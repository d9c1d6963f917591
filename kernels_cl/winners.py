"""The tiles that tuning found best, kept per device in the cache folder."""

from __future__ import annotations

import itertools

from kernels_cl.schedule import tiles
from kernels_cl.source import Setting
from kernels_cl.target import Target
from kernels_cl.tile import Tile
from onert_py import cache
from onert_py.lowering.forms import Kernel, Template
from onert_py.lowering.fusion import cost

MOST_CANDIDATES = 512  # how far down the ranking a winner may stand


def kernel_key(kernel: Kernel, setting: Setting) -> str:
    """Equal for kernels that the same tile suits, in whatever model."""
    key = f"{type(kernel).__name__} {setting.storage(kernel.out.tensor)}{list(kernel.shape)}"
    if isinstance(kernel, Template):
        operands = f"{kernel.source.dtype}{list(kernel.source.shape)} {list(kernel.weights.shape)}"
        key += f" of {operands} stride {list(kernel.window.stride)}"
    return f"{key} cost {cost(kernel.value)}"


class Winners:
    def __init__(self, target: Target) -> None:
        self._key = ("tuning", target)
        self.tiles: dict[str, str] = cache.lookup(self._key) or {}  # a tile's repr by kernel key

    def choose(self, kernel: Kernel, setting: Setting) -> Tile:
        """The winner if there is one among the tiles that fit, and otherwise the likely best."""
        ranking = iter(tiles(kernel, setting))
        best = next(ranking)
        if (winner := self.tiles.get(kernel_key(kernel, setting))) in (None, repr(best)):
            return best
        return next((tile for tile in itertools.islice(ranking, MOST_CANDIDATES) if repr(tile) == winner), best)

    def keep(self, key: str, tile: Tile) -> None:
        self.tiles = {**(cache.lookup(self._key) or self.tiles), key: repr(tile)}  # another tuner may be at work
        cache.store(self._key, self.tiles)
