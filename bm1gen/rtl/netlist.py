"""A component as Amaranth's netlist, simplified and with plain names, and that netlist as RTLIL.

This module and `simplify` are the only ones that use Amaranth's private API, so its version is pinned.
"""

# The stubs omit most of the private API.
# pyright: reportAttributeAccessIssue=false, reportMissingImports=false
import re
from collections import Counter
from collections.abc import Iterator

from amaranth.back import rtlil
from amaranth.hdl import ClockDomain, Signal, Value, _ast, _ir, _nir
from amaranth.lib import wiring

from bm1gen.rtl.names import KEYWORDS
from bm1gen.rtl.simplify import SimplifiedNetlist

_RESERVED_NAMES = KEYWORDS - {"clk", "rst"} | {"a", "b", "s", "unused_bits"}  # a, b, s: arguments of Yosys's functions


def elaborate_design(component: wiring.Component, name: str) -> _ir.Design:
    """Return the module `name`. Its ports are `clk`, `rst` and the signature's members, as in `results__valid`."""
    fragment, sync = _ir.Fragment.get(component, None), ClockDomain("sync")
    fragment.add_domains(sync)
    ports = {"clk": (sync.clk, _ir.PortDirection.Input), "rst": (sync.rst, _ir.PortDirection.Input)}
    for path, member, value in component.signature.flatten(component):
        if isinstance(signal := Value.cast(value), Signal):  # a stream that is always ready has a constant there
            direction = _ir.PortDirection.Input if member.flow == wiring.In else _ir.PortDirection.Output
            ports["__".join(map(str, path))] = (signal, direction)
    return fragment.prepare(ports, hierarchy=(name,))


class Netlist(SimplifiedNetlist):
    """The module `name` and its submodules, whose names are their instance paths joined by `__`."""

    def __init__(self, component: wiring.Component, name: str) -> None:
        super().__init__()
        design = elaborate_design(component, name)
        _ir._emit_netlist(self, design)
        self.check_comb_cycles()
        self.fold_constants()
        self.remove_dead_cells()
        # Amaranth routes each named signal to every module that mentions it, so infer the ports without names.
        for module in self.modules:
            module.signal_names = _ast.SignalDict()
        _ir._compute_net_flows(self)
        _ir._compute_ports(self)
        self.docstrings: dict[str, str] = {}  # by module name
        fragments = {info.name: fragment for fragment, info in design.fragments.items()}
        sources = [fragments[module.name] for module in self.modules]
        net_names = {net: signal.name for signal, value in self.signals.items() for net in value}
        for module, fragment in zip(self.modules, sources, strict=True):
            self._assign_names(module, design.fragments[fragment].signal_names, net_names)
            self.docstrings["__".join(module.name)] = _get_docstring(fragment)

    def get_memories(self) -> Iterator[tuple[str, int, list[int]]]:
        """Yield each memory's hierarchical name below the top module, its width and its unsigned initial words."""
        for cell in self.cells:
            if isinstance(cell, _nir.Memory):
                path = ".".join([*self.modules[cell.module_idx].name[1:], cell.name])
                yield path, cell.width, [word % (1 << cell.width) for word in cell.init]

    def to_rtlil(self) -> str:
        design, checker = rtlil.Design(emit_src=False), rtlil.EmptyModuleChecker(self)
        for index, module in enumerate(self.modules):
            if not checker.is_empty(index):
                _ModuleEmitter(design.module("__".join(module.name)), self, module, _ast.SignalDict(), checker).emit()
        return re.sub(r"(?m)^ *cell \\\S+", lambda instance: instance[0].replace(".", "__"), str(design))

    def _assign_names(self, module: _nir.Module, signals: dict[Signal, str], net_names: dict[_nir.Net, str]) -> None:
        """Give a unique name to each instance, memory and port of `module`, and at most one to each wire."""
        top_ports = module.ports if module.parent is None else {}
        used_names, repeats = set(top_ports), Counter[str]()

        def allocate_name(text: str) -> str:
            stem = re.sub(r"\W", "", text)
            name = stem = f"{stem}_" if stem in _RESERVED_NAMES else stem
            while name in used_names:
                repeats[stem] += 1
                name = f"{stem}_{repeats[stem] + 1}"
            used_names.add(name)
            return name

        cells = {index: self.cells[index] for index in module.cells if index}
        wires = {tuple(sorted(cell.output_nets(index))) for index, cell in cells.items()}
        wires.update(value for value, _ in module.ports.values() if not top_ports)
        for child in (self.modules[index] for index in module.submodules):
            child.name = (*module.name, allocate_name(child.name[-1]))
            wires.update(_get_port_values(child, "output"))
        for memory in (cell for cell in cells.values() if isinstance(cell, _nir.Memory)):
            memory.name = allocate_name(memory.name)
        # A flip-flop shares its signal's `attrs` object. That signal's name takes priority over its aliases.
        registers = {id(cell.attributes) for cell in cells.values() if isinstance(cell, _nir.FlipFlop)}
        names = {}
        for signal, name in sorted(
            signals.items(), key=lambda pair: (id(pair[0].attrs) not in registers, pair[0].duid)
        ):
            if (value := self.signals[signal]) and value in wires and value not in names:
                names[value] = module.signal_names[signal] = name if name in top_ports else allocate_name(signal.name)
        module.ports = top_ports or {
            names.get(value) or allocate_name(net_names.get(value[0], "net")): (value, flow)
            for value, flow in module.ports.values()
        }


class _ModuleEmitter(rtlil.ModuleEmitter):
    def emit(self) -> None:
        """Also collect the bits that nothing reads in `unused_bits`, which lint recognizes by its name."""
        super().emit()
        used = {net for index in self.module.cells for net in self.netlist.cells[index].input_nets()}
        used.update(*_get_port_values(self.module, "output"))
        for index in self.module.submodules:
            used.update(*_get_port_values(self.netlist.modules[index], "input"))
        if unused := [net for net in self.nets if net not in used]:
            self.builder.connect(self.builder.wire(len(unused), name="unused_bits").name, self.sigspec(unused))

    def emit_signal_fields(self) -> None:
        """Omit the alias of each struct field, which nothing reads."""

    def emit_operator(self, cell_idx: int, cell: _nir.Operator) -> None:
        """Keep operands at equal widths, as lint requires. DSP inference needs a product's to be shortened."""
        self._shortens = cell.operator == "*"
        super().emit_operator(cell_idx, cell)

    def shorten_operand(self, value: _nir.Value, *, signed: bool) -> _nir.Value:
        return super().shorten_operand(value, signed=signed) if self._shortens else value

    def emit_read_port(self, cell_idx: int, cell: _nir.Cell) -> None:
        """Read only addresses in range. The others are don't-cares, so synthesis removes the comparison."""
        depth, address_width = self.netlist.cells[cell.memory].depth, len(cell.addr)
        if depth == 1 << address_width:
            super().emit_read_port(cell_idx, cell)
            return
        # A clocked port is guarded at its enable, since logic before its register prevents block RAM inference.
        name, width = ("EN", 1) if isinstance(cell, _nir.SyncReadPort) else ("DATA", cell.width)
        in_range, inner = self.builder.wire(1).name, self.builder.wire(width).name
        super().emit_read_port(cell_idx, cell)
        ports = next(reversed(self.builder.contents.values())).ports
        outer, ports[name] = ports[name], inner
        parameters = {"A_SIGNED": 0, "B_SIGNED": 0, "A_WIDTH": address_width, "B_WIDTH": address_width, "Y_WIDTH": 1}
        comparison = {"A": ports["ADDR"], "B": f"{address_width}'{depth:0{address_width}b}", "Y": in_range}
        self.builder.cell("$lt", ports=comparison, parameters=parameters)
        mux = {"B": outer, "Y": inner} if name == "EN" else {"B": inner, "Y": outer}
        self.builder.cell("$mux", ports=mux | {"S": in_range, "A": f"{width}'x"}, parameters={"WIDTH": width})

    def emit_memory(self, cell_idx: int, cell: _nir.Memory) -> None:
        """Write the contents as one constant. Amaranth makes an object for each bit, which dominates large designs."""
        bits = "".join(f"{word & (1 << cell.width) - 1:0{cell.width}b}" for word in reversed(cell.init))
        ports = {"ADDR": "{ }", "DATA": f"{len(bits)}'{bits}", "EN": f"{cell.width}'{'1' * cell.width}"}
        parameters = {"MEMID": self.memories[cell_idx].memid, "ABITS": 0, "WIDTH": cell.width, "WORDS": cell.depth}
        self.builder.cell("$meminit_v2", ports=ports, parameters=parameters | {"PRIORITY": 0})


def _get_port_values(module: _nir.Module, direction: str) -> list[_nir.Value]:
    return [value for value, flow in module.ports.values() if flow.value == direction]


def _get_docstring(fragment: _ir.Fragment) -> str:
    """Return the first paragraph of the docstring of the component that `fragment` came from, if there is one."""
    classes = [type(origin) for origin in fragment.origins or ()]
    docstrings = [cls.__doc__ for cls in classes if cls.__doc__ and not cls.__module__.startswith("amaranth")]
    return " ".join(docstrings[0].split("\n\n")[0].replace("`", "").split()) if docstrings else ""
