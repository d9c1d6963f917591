"""LLVM: from text to object code, and from object code to addresses."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from onert_jit.target import Target
from onert_py.locks import once

_serials = itertools.count()
# A child that is forked while another thread is in LLVM would find llvmlite's lock taken for good.
_lock = llvm.ffi.lib._lock
os.register_at_fork(before=_lock.__enter__, after_in_parent=_lock.__exit__, after_in_child=_lock.__exit__)


def compiler_version() -> str:
    return str(llvmlite.__version__)


def host_triple() -> str:
    return str(llvm.get_process_triple())


def architecture(triple: str) -> str:
    return triple.split("-")[0].replace("arm64", "aarch64")


def host_processor() -> tuple[str, set[str]]:
    """Its LLVM name and its features."""
    features = {"neon"} if architecture(host_triple()) == "aarch64" else set()
    with contextlib.suppress(RuntimeError):  # LLVM cannot ask every system
        features |= {name for name, present in llvm.get_host_cpu_features().items() if present}
    return llvm.get_host_cpu_name(), features


@once
def _machine(triple: str) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # Level 1 gives code as fast as the higher ones do, since the text is already as it should be.
    return llvm.Target.from_triple(triple).create_target_machine(opt=1, reloc="pic", codemodel="small")


def module_text(bodies: Iterable[str], declarations: Iterable[str], target: Target, first: int = 0) -> str:
    """The functions are named `kernel{k}`, counting from `first`."""
    functions = (
        f"define void @kernel{k}(ptr %bases, ptr %call) #0 {{\n{body}\n}}" for k, body in enumerate(bodies, first)
    )
    features = ",".join(f"+{feature}" for feature in target.features)
    attributes = f'"target-features"="{features}" "tune-cpu"="{target.tuning}" "min-legal-vector-width"="512"'
    return "\n".join([*sorted(declarations), *functions, f"attributes #0 = {{ nounwind {attributes} }}"])


def compile_module(text: str, triple: str) -> bytes:
    machine = _machine(triple)
    # A context of its own takes the module's types and constants with it when it goes.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = triple, str(machine.target_data)
        module.verify()
        return bytes(machine.emit_object(module))


@functools.lru_cache(1)
def _linker(batch: int) -> Any:
    """A linker keeps a little of each library for good, so it serves only a batch of them."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # The older linker maps code and constants apart, and aborts the process if they land over 2 GB from each other.
    return llvm.create_lljit_compiler(use_jit_link=True)


class Library(dict[str, int]):
    """Addresses by name, which stay valid as long as it is kept."""


def load(objects: Iterable[bytes], names: Sequence[str], imports: Mapping[str, int | None] | None = None) -> Library:
    library = llvm.JITLibraryBuilder().add_current_process()
    for code in objects:
        library.add_object_img(code)
    for name, address in (imports or {}).items():
        library.import_symbol(name, address)
    for name in names:
        library.export_symbol(name)
    serial = next(_serials)
    linker = _linker(serial // 32)
    tracker = library.link(linker, f"onert{serial}")
    addresses = Library({name: tracker[name] for name in names})
    # The linker must go after the tracker, and a collection of cycles would take them in any order.
    weakref.finalize(addresses, lambda _: tracker.close(), linker).atexit = False
    return addresses
