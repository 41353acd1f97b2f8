"""Post-processing of Yosys's Verilog, so that a register's reset, enable and input are on one line."""

import re
from collections import Counter

_ANONYMOUS_NET = r"\b_\d+_\b"
_OPERAND = r"(?:\{ [^{}?;]* \}|\d+'\w+|\w+(?:\[[\d:]+\])?)"
# Yosys gives a copy or a multiplexer operands of its result's own width, so nesting them extends no number.
_MUX = re.compile(rf"({_OPERAND})(?: \? ({_OPERAND}) : ({_OPERAND}))?")
_STATEMENT = re.compile(r"^( +(?:assign (.+?) =|\S+ +<=) )(.+);\n", re.MULTILINE)
_MAX_NESTED_LENGTH = 200  # characters
_CASE_WAIVER = r"""  // Lint waiver: the select `s` is one-hot, so the patterns of this multiplexer never overlap.
  /* verilator lint_off CASEOVERLAP */
\g<0>  /* verilator lint_on CASEOVERLAP */
"""


def tidy_module(module: str) -> str:
    # A register's initial value is in its declaration, so the attribute on its aliases is redundant.
    module = re.sub(r"^ +\(\* init = .* \*\)\n", "", module, flags=re.MULTILINE)
    module = re.sub(r"(?ms)^  function .*?^  endfunction\n", _CASE_WAIVER, module)
    return _inline_muxes(_rename_read_registers(module))


def _rename_read_registers(module: str) -> str:
    """Name the register of each memory's read port after the memory."""
    reads = re.findall(r"^ +(_\d+_) <= (\w+)\[[^\]]*[a-z_]", module, re.MULTILINE)
    names: dict[str, str] = {}
    for register, memory in reads:
        name = f"{memory}_word"
        while name in names.values() or re.search(rf"\b{name}\b", module):
            name += "_"
        names.setdefault(register, name)
    return re.sub(_ANONYMOUS_NET, lambda net: names.get(net[0], net[0]), module) if names else module


def _inline_muxes(module: str) -> str:
    """Inline each anonymous copy or multiplexer whose only use is another one, or a register."""
    counts = Counter(re.findall(_ANONYMOUS_NET, module))
    muxes = {match: _MUX.fullmatch(match[3]) for match in _STATEMENT.finditer(module)}
    operands = {match: [part for part in mux.groups() if part] for match, mux in muxes.items() if mux}
    used = {part for parts in operands.values() for part in parts}
    # Three occurrences: the declaration, the assignment and the one use.
    inlinable = {match[2]: parts for match, parts in operands.items() if match[2] in used and counts[match[2]] == 3}
    inlined: set[str] = set()

    def format_mux(parts: list[str], budget: int) -> str:
        texts = []
        for part in parts:
            inner = inlinable.get(part)
            if inner is None or (cost := sum(map(len, inner)) + 8) > budget:
                texts.append(part)
                continue
            inlined.add(part)
            text = format_mux(inner, budget - cost)
            budget -= len(text)
            texts.append(f"({text})" if "?" in text and len(parts) > 1 else text)
        return texts[0] if len(texts) == 1 else "{} ? {} : {}".format(*texts)

    rewritten, pending = {}, [match for match in operands if match[2] not in inlinable]
    assignments = {match[2]: match for match in operands}
    while pending:
        match = pending.pop()
        rewritten[match.start()] = text = format_mux(operands[match], _MAX_NESTED_LENGTH)
        pending += [assignments[net] for net in re.findall(_ANONYMOUS_NET, text) if net in inlinable]

    module = _STATEMENT.sub(
        lambda match: "" if match[2] in inlined else f"{match[1]}{rewritten.get(match.start(), match[3])};\n", module
    )
    return re.sub(r"(?m)^  wire (?:\[\d+:0\] )?(_\d+_);\n", lambda net: "" if net[1] in inlined else net[0], module)
