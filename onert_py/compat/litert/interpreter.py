"""LiteRT's `Interpreter` and its signature runners."""

from __future__ import annotations

import enum
import functools
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onert_py.compat.errors import ArgumentError
from onert_py.compat.litert.subgraph import Subgraph
from onert_py.compat.litert.tables import Tensors, int32, signatures
from onert_py.errors import ModelError, OnertError
from onert_py.formats import Loaded, read_source
from onert_py.formats.table import Table
from onert_py.session import EntryPoint, Session

_SESSION_ARGUMENTS = {"backends", "op_backends", "fallback", "device", "fp16", "executor", "custom_ops"}
_log = logging.getLogger("onert_py")


class OpResolverType(enum.Enum):
    """All give the answers of LiteRT's reference kernels."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


@dataclass(frozen=True)
class Delegate:
    """Accepted and never loaded: the runtime has backends of its own."""

    library: str
    options: Mapping[str, Any] | None = None


def load_delegate(library: str, options: Mapping[str, Any] | None = None) -> Delegate:
    _log.warning("ignoring the delegate %r: onert-py chooses among its own backends", library)
    return Delegate(library, options)


class _Loan:
    """The base of every array that views a buffer through `tensor()`, so it lives as long as any of them."""

    def __init__(self, array: np.ndarray, loans: list[None]) -> None:
        self.array, self.loans, self.__array_interface__ = array, loans, array.__array_interface__
        loans.append(None)

    def __del__(self) -> None:
        self.loans.pop()


class Interpreter:
    """Also takes `Session`'s arguments that choose backends, and `custom_ops`. For one thread at a time."""

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[Delegate] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        **arguments: Any,
    ) -> None:
        # LiteRT's other experimental arguments steer its delegates.
        self._arguments = {name: value for name, value in arguments.items() if not name.startswith("experimental_")}
        if unknown := set(self._arguments) - _SESSION_ARGUMENTS:
            raise TypeError(f"Interpreter() got an unexpected keyword argument {min(unknown)!r}")
        if num_threads is not None and (not isinstance(num_threads, int) or num_threads < 1):
            raise ArgumentError(f"num_threads must be an int of at least 1, not {num_threads!r}")
        if bool(model_path) == bool(model_content):
            raise ArgumentError("give either `model_path` or `model_content`")
        self._arguments["threads"] = num_threads
        try:
            loaded = read_source(model_path or model_content or b"")
        except ModelError as error:
            raise ArgumentError(str(error)) from error
        if "" not in loaded.files:
            raise ArgumentError("an Interpreter takes a model's file: open a package with onert_py.Session")
        root, graphs = Table(loaded.files[""]), loaded.model.graphs
        self._signatures = signatures(root)

        @functools.cache
        def subgraph(number: int) -> Subgraph:
            if not 0 <= number < len(graphs):
                raise ArgumentError(f"subgraph_index is out of range: {number}, in a model with {len(graphs)}")
            named = [k for own, _, outputs in defined if own == number for k in outputs.values()]
            return Subgraph(Tensors(root, number, graphs[number]), named, experimental_preserve_all_tensors)

        defined = list(self._signatures.values())
        self._subgraph, self._main = subgraph, subgraph(0)
        self._entry_names = {subgraph(k): f"{k} {subgraph(k).name}" for k in (0, *(number for number, *_ in defined))}
        entries = {name: entry.signature() for entry, name in self._entry_names.items()}
        self._loaded = Loaded(replace(loaded.model, signatures=entries), loaded.files)
        self._session: Session | None = None
        self._entry_points: dict[Subgraph, EntryPoint] = {}
        self._loans: list[None] = []

    def _allocate(self, subgraph: Subgraph) -> None:
        if subgraph.is_allocated:
            return
        name, shapes = self._entry_names[subgraph], list(subgraph.shapes.values())
        if self._session is None:
            self._session = self._entry_points[subgraph] = Session(
                self._loaded, signature=name, input_shapes=shapes, check_shapes=False, **self._arguments
            )
        elif subgraph not in self._entry_points:
            self._entry_points[subgraph] = self._session.signature(name)
        assert self._session._runtime
        subgraph.allocate(self._entry_points[subgraph], self._session._runtime.state)

    def _ensure_safe(self) -> None:
        if self._loans:
            raise OnertError(
                "There is at least 1 reference to internal data in the interpreter: keep the function that "
                "tensor() returns, and not the array that it gives"
            )

    def allocate_tensors(self) -> None:
        """Compiles the model for the present input shapes."""
        self._ensure_safe()
        self._allocate(self._main)

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int], strict: bool = False) -> None:
        self._ensure_safe()
        self._main.resize(input_index, tuple(map(int, tensor_size)), strict)

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        self._main.set(tensor_index, value)

    def invoke(self) -> None:
        if self._loans:
            self._ensure_safe()
        self._main.invoke()

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> np.ndarray:
        return (self._subgraph(subgraph_index) if subgraph_index else self._main).array(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], np.ndarray]:
        """A function that gives a view of the tensor's buffer. No such view may be kept over `invoke`."""
        return lambda: np.asarray(_Loan(self._main.array(tensor_index), self._loans))

    def reset_all_variables(self) -> None:
        if self._session:
            self._session.reset_state()

    def num_subgraphs(self) -> int:
        return len(self._loaded.model.graphs)

    def _get_tensor_details(self, tensor_index: int, subgraph_index: int = 0) -> dict[str, Any]:
        subgraph = self._subgraph(subgraph_index)
        return subgraph.tensors.details(tensor_index, subgraph.shape(tensor_index))

    def get_tensor_details(self, subgraph_index: int = 0) -> list[dict[str, Any]]:
        count = len(self._subgraph(subgraph_index).tensors)
        return [self._get_tensor_details(index, subgraph_index) for index in range(count)]

    def get_input_details(self) -> list[dict[str, Any]]:
        return list(map(self._get_tensor_details, self._main.tensors.inputs))

    def get_output_details(self) -> list[dict[str, Any]]:
        return list(map(self._get_tensor_details, self._main.tensors.outputs))

    def _get_ops_details(self) -> list[dict[str, Any]]:
        """Private in LiteRT too, but the only way to list operators, and so in wide use."""
        tensors = self._main.tensors
        types = [details["dtype"] for details in self.get_tensor_details()]
        return [
            {
                "index": operation.index,
                "op_name": operation.op.name,
                "inputs": int32(inputs),
                "outputs": int32(outputs),
                "operand_types": [types[k] for k in inputs if k >= 0],
                "result_types": [types[k] for k in outputs],
            }
            for operation, (inputs, outputs) in zip(tensors.graph.operations, tensors.operators)
        ]

    def _get_full_signature_list(self) -> dict[str, dict[str, dict[str, int]]]:
        return {key: {"inputs": dict(ins), "outputs": dict(outs)} for key, (_, ins, outs) in self._signatures.items()}

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {key: {"inputs": list(ins), "outputs": list(outs)} for key, (_, ins, outs) in self._signatures.items()}

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        if signature_key is None and len(self._signatures) == 1:
            [signature_key] = self._signatures
        return SignatureRunner(self, signature_key)


class SignatureRunner:
    def __init__(self, interpreter: Interpreter, signature_key: str | None) -> None:
        if signature_key not in interpreter._signatures:
            known = ", ".join(map(repr, interpreter._signatures)) or "none"
            raise ArgumentError(f"invalid signature_key {signature_key!r}; the model has {known}")
        self._number, self._inputs, self._outputs = interpreter._signatures[signature_key]
        self._interpreter, self._subgraph = interpreter, interpreter._subgraph(self._number)

    def __call__(self, /, **inputs: Any) -> dict[str, np.ndarray]:
        subgraph, indices = self._subgraph, self._inputs
        if inputs.keys() != indices.keys():
            raise ArgumentError(f"invalid inputs {sorted(inputs)}: the signature takes {list(indices)}")
        for name, value in inputs.items():
            if value.shape != subgraph.shapes[indices[name]]:
                subgraph.resize(indices[name], tuple(value.shape), strict=False)
        self._interpreter._allocate(subgraph)
        for name, value in inputs.items():
            subgraph.set(indices[name], value)
        subgraph.invoke()
        return {name: subgraph.array(index).copy() for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._interpreter._get_tensor_details(k, self._number) for name, k in self._inputs.items()}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._interpreter._get_tensor_details(k, self._number) for name, k in self._outputs.items()}
