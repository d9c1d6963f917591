"""What the generator knows about a processor. All tiles and layouts follow from this record."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onert_py.errors import ConfigError

UINT8, INT8, INT16 = (np.dtype(name) for name in ("uint8", "int8", "int16"))


class Dot(NamedTuple):
    """A multiply-add in which each 32-bit lane gains the sum of `depth` products."""

    source: np.dtype
    weights: np.dtype
    depth: int
    intrinsic: str | None = None  # of an instruction that does it all
    span: int = 1  # above 1, the instruction adds only pairs, in 16 bits, which this many steps then share
    time: float = 0.5  # cycles for each, where the processor is kept busy

    @property
    def accumulates(self) -> bool:
        """If not, a second instruction does the addition."""
        return self.depth == 1 or self.intrinsic is not None


@dataclass(frozen=True)
class Target:
    name: str
    features: tuple[str, ...]
    lanes: int  # of 32 bits
    registers: int
    has_fma: bool
    word_dot: Dot  # on 16-bit operands
    byte_dot: Dot | None = None
    has_byte_pairs: bool = False  # see pairs.py
    moves_bytes: bool = False  # anywhere in a register, not only within 16 of them
    widens_halves: bool = True  # float16 to float32 in one instruction
    is_x86: bool = True
    is_emulated: bool = False
    tuning: str = "generic"
    level2_bytes: int = 512 << 10
    has_spare_adders: bool = False  # see adders.py

    def emulated_on(self, host: Target) -> Target:
        """The same tiles and layouts in instructions that `host` has, to check them where they cannot run."""
        has_fma = self.has_fma and host.has_fma
        return replace(self, features=host.features, tuning=host.tuning, has_fma=has_fma, is_emulated=True)


def _with_vnni(base: Target, feature: str) -> Target:
    bits = 32 * base.lanes
    return replace(
        base,
        name=f"{base.name}-vnni",
        features=(*base.features, feature),
        word_dot=Dot(INT16, INT16, 2, f"llvm.x86.avx512.vpdpwssd.{bits}"),
        byte_dot=Dot(UINT8, INT8, 4, f"llvm.x86.avx512.vpdpbusd.{bits}"),
    )


_WIDENING = Dot(INT16, INT16, 1)
_WORD_PAIRS = Dot(INT16, INT16, 2, time=0.635)
PLAIN = Target("plain", (), 4, 16, False, _WIDENING, widens_halves=False, is_x86=False)
SSE2 = replace(PLAIN, name="sse2", features=("sse2",), word_dot=_WORD_PAIRS, is_x86=True)
SSE4 = replace(SSE2, name="sse4", features=("sse4.2",), has_byte_pairs=True)
AVX2 = Target("avx2", ("avx2", "fma", "f16c", "bmi2"), 8, 16, True, _WORD_PAIRS, has_byte_pairs=True)
AVX2_VNNI = _with_vnni(AVX2, "avxvnni")
_AVX512_FEATURES = (*AVX2.features, "avx512f", "avx512bw", "avx512dq", "avx512vl")
AVX512 = replace(AVX2, name="avx512", features=_AVX512_FEATURES, lanes=16, registers=32)
AVX512_VNNI = _with_vnni(AVX512, "avx512vnni")
AVX512_VBMI = replace(AVX512_VNNI, name="avx512-vbmi", features=(*AVX512_VNNI.features, "avx512vbmi"), moves_bytes=True)
NEON = Target("neon", ("neon",), 4, 32, True, _WIDENING, is_x86=False)
NEON_DOT = replace(
    NEON,
    name="neon-dot",
    features=("neon", "dotprod"),
    byte_dot=Dot(INT8, INT8, 4, "llvm.aarch64.neon.sdot.v4i32.v16i8"),
)

# Best first, each with the LLVM processor names that stand for it.
TARGETS = {
    AVX512_VBMI: "icelake-client icelake-server tigerlake rocketlake sapphirerapids emeraldrapids graniterapids"
    " znver4 znver5",
    AVX512_VNNI: "cascadelake cooperlake",
    AVX512: "x86-64-v4 skylake-avx512 skx cannonlake",
    AVX2_VNNI: "alderlake raptorlake meteorlake arrowlake lunarlake sierraforest",
    AVX2: "x86-64-v3 haswell core-avx2 broadwell skylake znver1 znver2 znver3",
    SSE4: "x86-64-v2 nehalem corei7 westmere sandybridge ivybridge silvermont goldmont tremont btver2",
    SSE2: "x86-64 k8 nocona core2 penryn",
    NEON_DOT: "cortex-a55 cortex-a75 cortex-a76 cortex-a78 neoverse-n1 neoverse-n2 neoverse-v1 neoverse-v2 apple-m1",
    NEON: "cortex-a53 cortex-a57 cortex-a72 cortex-a73",
    PLAIN: "generic",
}
# These start as many float additions as multiply-adds in a cycle, on units of their own.
_WITH_SPARE_ADDERS = ("znver4", "znver5")


def _level2_bytes() -> int:
    try:
        return int(Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().strip().removesuffix("K")) << 10
    except (OSError, ValueError):
        return PLAIN.level2_bytes


def choose_target(host_name: str, host_features: set[str]) -> Target:
    """The best target that the host runs, or the one that ONERT_JIT_CPU names."""
    wanted = os.environ.get("ONERT_JIT_CPU", "").strip().lower()
    if wanted in ("", "native", host_name):
        target = next(target for target in TARGETS if host_features.issuperset(target.features))
    else:
        named = [target for target, names in TARGETS.items() if wanted in (target.name, *names.split())]
        if not named:
            choices = ", ".join(target.name for target in TARGETS)
            raise ConfigError(
                f"ONERT_JIT_CPU={wanted!r} is not a known processor; use an LLVM name or one of {choices}"
            )
        [target] = named
        if missing := [feature for feature in target.features if feature not in host_features]:
            raise ConfigError(f"ONERT_JIT_CPU={wanted!r} needs {', '.join(missing)}, which this processor lacks")
    has_spare_adders = target.has_fma and host_name in _WITH_SPARE_ADDERS
    return replace(target, tuning=host_name, level2_bytes=_level2_bytes(), has_spare_adders=has_spare_adders)
