"""Turns preprocessed CUDA text into C++. Only `asm` statements, shared arrays and entry points need it."""

import re
from typing import NamedTuple

# An opcode's pattern: (the first architecture that has it, its function in instructions.h with any further arguments).
INSTRUCTIONS = {
    r"cvt\.f32\.f16": (75, "ptx_widen"),
    r"cvt\.rn\.f16\.f32": (75, "ptx_narrow"),
    r"cvt\.rn\.f16x2\.f32": (80, "ptx_narrow"),
    r"dp4a\.([su])32\.([su])32": (75, r"ptx_dp4a, \g<1>8, \g<2>8"),
    r"mma\.sync\.aligned\.m16n8k8\.row\.col\.f32\.f16\.f16\.f32": (75, "ptx_mma, 16, 8, f16, f16"),
    r"mma\.sync\.aligned\.m16n8k16\.row\.col\.f32\.f16\.f16\.f32": (80, "ptx_mma, 16, 16, f16, f16"),
    r"mma\.sync\.aligned\.m8n8k16\.row\.col\.s32\.([su]8)\.([su]8)\.s32": (75, r"ptx_mma, 8, 16, \1, \2"),
    r"mma\.sync\.aligned\.m16n8k(16|32)\.row\.col\.s32\.([su]8)\.([su]8)\.s32": (80, r"ptx_mma, 16, \1, \2, \3"),
    r"ldmatrix\.sync\.aligned\.(?:m8n8\.x\d|x\d\.m8n8)\.shared\.b16": (75, "ptx_load_matrices, false"),
    r"ldmatrix\.sync\.aligned\.(?:m8n8\.x\d\.trans|x\d\.trans\.m8n8)\.shared\.b16": (75, "ptx_load_matrices, true"),
    r"cp\.async\.c[ag]\.shared\.global": (80, "ptx_copy"),
    r"cp\.async\.commit_group": (80, "ptx_commit_copies"),
    r"cp\.async\.wait_group": (80, "ptx_await_copies"),
    r"fence\.proxy\.async\.shared::cta": (90, "ptx_fence_proxy"),
    r"wgmma\.mma_async\.sync\.aligned\.m64n(\d+)k16\.f32\.f16\.f16": (90, r"ptx_wgmma, \1, f16, f16"),
    r"wgmma\.mma_async\.sync\.aligned\.m64n(\d+)k32\.s32\.([su]8)\.([su]8)": (90, r"ptx_wgmma, \1, \2, \3"),
    r"wgmma\.fence\.sync\.aligned": (90, "ptx_fence_sums"),
    r"wgmma\.commit_group\.sync\.aligned": (90, "ptx_commit_products"),
    r"wgmma\.wait_group\.sync\.aligned": (90, "ptx_await_products"),
    r"griddepcontrol\.wait": (90, "ptx_await_grid"),
    r"griddepcontrol\.launch_dependents": (90, "ptx_hint"),
}
_REGISTERS = {"h": "unsigned short", "r": "unsigned", "l": "unsigned long long", "f": "float", "n": "int"}
_PARAMETER_BYTES = {"int": 4, "uint": 4, "float": 4, "i64": 8, "u64": 8}

_STRING = r'"(?:[^"\\]|\\.)*"'
_ASM = re.compile(rf'\basm\s*(?:volatile\s*)?\(((?:\s*{_STRING})+)((?:{_STRING}|[^";])*)\)\s*;')
_OPERAND = re.compile(r'"([=+]?)(\w)"\s*(\([^"]*\))')
_SHARED = re.compile(r"extern __shared__ (?:__align__\(\d+\) )?(\w+) (\w+)\[\]")
_ENTRY = re.compile(r"__global__\s+void\s+__launch_bounds__\((\d+)[^)]*\)\s*(\w+)\(([^)]*)\)")


class CompileError(Exception):
    pass


class Entry(NamedTuple):
    most_threads: int
    parameters: list[str]  # their types

    @property
    def widths(self):
        return [8 if "*" in kind else _PARAMETER_BYTES[kind.split()[-1]] for kind in self.parameters]


def translate(text, arch):
    """(C++, its entry points by name). Each kernel gains a `run_NAME`, which takes its arguments in 8-byte slots."""
    entries = {
        name: Entry(int(threads), [re.sub(r"\w+\s*$", "", item) for item in parameters.split(",")])
        for threads, name, parameters in _ENTRY.findall(text)
    }
    text = _ENTRY.sub(r"void \2(\3)", text)
    text = _SHARED.sub(r"\1* const \2 = (\1*)shared_memory()", text)
    text = _ASM.sub(lambda statement: _statement(*statement.groups(), arch), text)
    for name, entry in entries.items():
        arguments = ", ".join(f"*({kind}*)(slots + {k})" for k, kind in enumerate(entry.parameters))
        text += (
            f'extern "C" [[gnu::no_sanitize_address]] void run_{name}(long long* slots) {{ {name}({arguments}); }}\n'
        )
    return text, entries


def _statement(strings, constraints, arch):
    """Operand %k becomes the variable _k: an input's copy, or a reference to an output."""
    lines, poison = [], []
    for k, (access, register, value) in enumerate(_OPERAND.findall(constraints)):
        kind = _REGISTERS[register]
        lines.append(f'static_assert(sizeof{value} == sizeof({kind}), "an asm operand does not fit its constraint");')
        lines.append(f"auto& _{k} = {value};" if access else f"{kind} _{k} = ({kind}){value};")
        if access == "=":  # the instruction must not count on what it held
            poison.append(f"__builtin_memset(&_{k}, 0xff, sizeof _{k});")
    text = "".join(string[1:-1] for string in re.findall(_STRING, strings))
    calls = [_call(instruction, arch) for instruction in re.sub(r"\\[nt]", " ", text).split(";") if instruction.strip()]
    return "{ " + " ".join(lines + poison + calls) + " }"


def _call(instruction, arch):
    opcode, *operands = re.findall(r"[^\s,{}\[\]]+", instruction)
    for pattern, (since, call) in INSTRUCTIONS.items():
        if (found := re.fullmatch(pattern, opcode)) and arch >= since:
            function, *arguments = found.expand(call).split(", ")
            break
    else:
        raise CompileError(f"unknown instruction {opcode} for sm_{arch}")
    immediates = "".join(f"int _i{k} = {text}; " for k, text in enumerate(operands) if text[0] != "%")
    addresses = ", ".join(f"&_{text[1:]}" if text[0] == "%" else f"&_i{k}" for k, text in enumerate(operands))
    arguments = ", ".join([f"{{_at, {len(operands)}}}", *arguments])
    return f"{{ {immediates}void* _at[] = {{{addresses}}}; {function}({arguments}); }}"
