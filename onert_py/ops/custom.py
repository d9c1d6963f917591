"""Options of the custom operators that need no registration."""

from __future__ import annotations

import dataclasses
import struct
from typing import Any, ClassVar, Self

from onert_py.errors import ModelError
from onert_py.ops.base import Op
from onert_py.ops.checks import require

PADDINGS = {1: "SAME", 2: "VALID"}
_ENUMERATIONS = {
    "padding": PADDINGS,
    "fused_activation_function": dict(enumerate(["NONE", "RELU", "RELU_N1_TO_1", "RELU6"])),
}


class FlexOptions(Op):
    """The fields are the entries of a FlexBuffer map. Each takes the type of its default."""

    @classmethod
    def from_custom_options(cls, raw: bytes) -> Self:
        from flatbuffers import flexbuffers

        fields = dataclasses.fields(cls)
        if not (raw and fields):
            return cls()
        try:
            root = flexbuffers.GetRoot(raw).AsMap
            keys = {key.AsKey for key in root.Keys}
            return cls(**{f.name: _plain(root[f.name], f.default) for f in fields if f.name in keys})
        except Exception as error:  # the decoder raises whatever a wrong offset leads to
            raise ModelError(f"the options of {cls.name} are damaged") from error

    def custom_options(self) -> bytes:
        from flatbuffers import flexbuffers

        return bytes(flexbuffers.Dumps(dataclasses.asdict(self)))


def _plain(entry: Any, default: Any) -> Any:
    return entry.AsString if isinstance(default, str) else type(default)(entry.AsFloat)


class StructOptions(Op):
    """The options are one of LiteRT's C structures, which starts with an int32 for each of `members`."""

    members: ClassVar[tuple[str, ...]]

    @classmethod
    def from_custom_options(cls, raw: bytes) -> Self:
        require(len(raw) >= 4 * len(cls.members), f"the options of {cls.name} are cut short")
        fields = dict(zip(cls.members, struct.unpack_from(f"<{len(cls.members)}i", raw)))
        for name in fields.keys() & _ENUMERATIONS.keys():
            fields[name] = _ENUMERATIONS[name].get(fields[name], str(fields[name]))
        return cls(**fields)

    def custom_options(self) -> bytes:
        numbers = {word: number for names in _ENUMERATIONS.values() for number, word in names.items()}
        values = [getattr(self, name) for name in self.members]
        return struct.pack(f"<{len(values)}i", *(numbers.get(value, value) for value in values)).ljust(40, b"\0")
