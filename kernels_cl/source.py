"""One kernel's text: its parameters, its macros and its name."""

from __future__ import annotations

import functools
import hashlib
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources

import numpy as np

from kernels_cl.target import Target
from onert_py.lowering.forms import Kernel, Tensor

HALF = np.dtype("float16")
STATUS = Tensor((1,), np.dtype("int32"))  # stands for the context's status word
STORAGE_NAMES = {
    "float32": "float",
    "float16": "ushort",
    "bool": "uchar",
    "uint8": "uchar",
    "int8": "i8",
    "uint16": "ushort",
    "int16": "short",
    "int32": "int",
    "int64": "i64",
}


def fits_half(values: np.ndarray) -> bool:
    return bool(max(values.max(), -values.min()) <= np.finfo(HALF).max)


@functools.cache
def template(name: str) -> str:
    return (resources.files("kernels_cl") / "templates" / name).read_text(encoding="utf-8")


def prelude(target: Target) -> str:
    if target.family == "register":
        return template("prelude.cl") + template("vectors.cl")
    if target.dialect == "cuda":
        return template("prelude.cu")
    # NVIDIA's OpenCL compiler takes PTX too, so this is all that the tensor-core kernels lack there.
    nvidia = f"#define __CUDA_ARCH__ {10 * target.arch}\n" if target.arch else ""
    return template("prelude.cl") + nvidia


@dataclass(frozen=True)
class Setting:
    """What all the kernels of a partition share."""

    target: Target
    halves: Collection[Tensor]  # float32 tensors that are stored as float16
    faults: Sequence[str]

    def storage(self, tensor: Tensor) -> np.dtype:
        return HALF if tensor in self.halves else tensor.dtype


@dataclass(frozen=True)
class Code:
    """A generated kernel, with a one-dimensional launch."""

    name: str  # follows from the text, so that equal kernels are compiled once
    text: str  # compiles after the prelude
    tensors: tuple[Tensor, ...]
    blocks: int
    threads: int
    local_bytes: int


class Signature:
    """Gives each tensor that a kernel touches a pointer parameter."""

    def __init__(self, kernel: Kernel, setting: Setting) -> None:
        self.setting = setting
        self._written = (kernel.out.tensor, STATUS)
        self._names: dict[Tensor, str] = {}
        largest = max(kernel.size, *(tensor.size for tensor in (kernel.out.tensor, *kernel.reads)))
        # Half the range is left for the places past a tensor's ends that guards and tiles compute.
        self.index_type, self.unsigned_index_type = ("int", "uint") if largest < 1 << 30 else ("i64", "u64")

    def pointer(self, tensor: Tensor) -> str:
        return self._names.setdefault(tensor, f"t{len(self._names)}")

    def _parameter(self, tensor: Tensor) -> str:
        element = STORAGE_NAMES[self.setting.storage(tensor).name]
        if tensor in self._written:
            return f"GLOBAL {element}* RESTRICT {self._names[tensor]}"
        # CUDA moves loads through a const restrict pointer across AWAIT_INPUTS: inputs could be read too early,
        # and constants are then read late.
        movable = not self.setting.target.overlaps_launches
        return f"const GLOBAL {element}* {'RESTRICT ' * movable}{self._names[tensor]}"

    def code(
        self, kind: str, body: str, macros: Mapping[str, object], *, blocks: int, threads: int, local_bytes: int = 0
    ) -> Code:
        """Wraps `body`, in which KERNEL stands for the name. Its macros end with it, so kernels can share a file."""
        macros = {
            **macros,
            "THREADS": threads,
            "PARAMETERS": ", ".join(map(self._parameter, self._names)),
            "ARGUMENTS": ", ".join(self._names.values()),
        }
        lines = [f"#define {name} {int(value) if isinstance(value, bool) else value}" for name, value in macros.items()]
        text = "\n".join([*lines, body])
        text += "".join(f"\n#undef {name}" for name in dict.fromkeys(re.findall(r"#define (\w+)", text))) + "\n"
        name = f"{kind}_{hashlib.sha256(text.encode()).hexdigest()[:12]}"
        return Code(name, text.replace("KERNEL", name), tuple(self._names), blocks, threads, local_bytes)


def indented(lines: Sequence[str], depth: int = 1) -> str:
    return "\n".join("    " * depth + line for line in lines)
