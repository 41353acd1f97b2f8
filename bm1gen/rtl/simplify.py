"""Constant folding and dead-cell removal on Amaranth's netlist. Its bundled Yosys has no `opt_clean` or `wreduce`."""

# The stubs omit most of the private API.
# pyright: reportAttributeAccessIssue=false, reportMissingImports=false
from amaranth.hdl import Const, Shape, _ast, _nir
from amaranth.sim._pyeval import eval_value

type Nets = list[_nir.Net]  # least significant bit first; the nets 0 and 1 are the constants

_TRUNCATABLE = {"~", "-", "+", "*", "&", "|", "^", "m"}  # no result bit depends on a higher operand bit
_FULL_WIDTH = 1 << 16


class SimplifiedNetlist(_nir.Netlist):
    def resolve_net(self, net: _nir.Net) -> _nir.Net:
        """Follow `connections` from any net. The base class does so only from a signal's placeholder nets."""
        while net in self.connections:
            net = self.connections[net]
        return net

    def fold_constants(self) -> None:
        """Bypass each cell that is constant, a copy of its inputs, or a duplicate operator within its module."""
        foldable = _nir.Operator | _nir.AssignmentList | _nir.FlipFlop
        cells, previous_count = {index: cell for index, cell in enumerate(self.cells) if isinstance(cell, foldable)}, -1
        while len(cells) != previous_count:
            previous_count, operator_outputs = len(cells), {}
            for index, cell in list(cells.items()):
                cell.resolve_nets(self)
                value = output = sorted(cell.output_nets(index))
                if isinstance(cell, _nir.Operator):
                    key = (cell.module_idx, cell.operator, cell.inputs)
                    value = _fold_operator(cell) or operator_outputs.setdefault(key, output)
                elif isinstance(cell, _nir.AssignmentList) and all(item.cond == 1 for item in cell.assignments):
                    value = list(cell.default)
                    for item in cell.assignments:
                        value[item.start : item.start + len(item.value)] = item.value
                elif isinstance(cell, _nir.FlipFlop):
                    value = self._fold_flip_flop(cell, output) or output
                if value is not output:
                    self.connections.update(zip(output, value, strict=True))
                    del cells[index]
        self.resolve_all_nets()

    def _fold_flip_flop(self, cell: _nir.FlipFlop, output: Nets) -> Nets | None:
        """Return the initial value of `cell` if it can load no other, and otherwise None."""
        init, sources = list(_nir.Value.from_const(cell.init, len(output))), [(0, cell.data)]
        index = cell.data[0].cell if output and cell.data[0].is_cell else 0
        if isinstance(mux := self.cells[index], _nir.AssignmentList) and sorted(mux.output_nets(index)) == [*cell.data]:
            sources = [(0, mux.default), *((item.start, item.value) for item in mux.assignments)]
        loads = ((bit, net) for start, value in sources for bit, net in enumerate(value, start))
        return init if all(net in (init[bit], output[bit]) for bit, net in loads) else None

    def remove_dead_cells(self) -> None:
        """Remove the cells that reach no output or memory, and truncate operators to their used bits."""
        roots = _nir.Top | _nir.Memory | _nir.SyncWritePort
        used_widths = {index: _FULL_WIDTH for index, cell in enumerate(self.cells) if isinstance(cell, roots)}
        pending = [net for index in used_widths for net in self.cells[index].input_nets()]
        while pending:
            net = pending.pop()
            if net.is_cell and net.bit >= used_widths.get(net.cell, 0):
                cell = self.cells[net.cell]
                if isinstance(cell, _nir.Operator) and cell.operator in _TRUNCATABLE:
                    used_widths[net.cell] = net.bit + 1
                    pending += [source for operand in cell.inputs for source in operand[: net.bit + 1]]
                else:
                    used_widths[net.cell] = _FULL_WIDTH
                    pending += cell.input_nets()
        for index, cell in enumerate(self.cells):
            if index not in used_widths:  # nets refer to cells by index, so leave a placeholder without inputs
                self.cells[index] = _nir.Initial(cell.module_idx, src_loc=None)
            elif isinstance(cell, _nir.Operator):
                cell.inputs = tuple(operand[: used_widths[index]] for operand in cell.inputs)
            elif isinstance(cell, _nir.Part):  # written as a shift, whose result lint expects at the operand's width
                cell.width = max(cell.width, len(cell.value))
        for module in self.modules:
            module.cells = [index for index in module.cells if index in used_widths]


def _fold_operator(cell: _nir.Operator) -> Nets | None:
    """Return the output of `cell` as constants and input nets if it needs no logic, and otherwise None."""
    match cell.operator, cell.inputs:
        case "m", (select, if_true, if_false):
            return list(if_true if select[0] else if_false) if select.is_const or if_true == if_false else None
        case operator, operands if all(operand.is_const for operand in operands):
            signs = [operator.startswith("s"), operator.startswith("s") and operator != "s>>"]
            constants = [
                Const(sum(net << bit for bit, net in enumerate(operand)), Shape(len(operand), signs[position]))
                for position, operand in enumerate(operands)
            ]
            result = eval_value(None, _ast.Operator(operator.lstrip("us"), constants))
            return list(_nir.Value.from_const(result, cell.width))
        case "&" | "|", (left, right) if all(min(pair) < 2 for pair in zip(left, right, strict=True)):
            identity = int(cell.operator == "&")
            return [max(pair) if min(pair) == identity else min(pair) for pair in zip(left, right, strict=True)]
        case "+" | "-" | "^" | "<<" | "u>>" | "s>>", (left, right) if not any(right):
            return list(left)
        case "+" | "^", (left, right) if not any(left):
            return list(right)
        case "b" | "r|" | "r&" | "r^", (operand,):
            identity = int(cell.operator == "r&")
            cell.inputs = (_nir.Value(net for net in operand if net != identity),)
            return list(cell.inputs[0]) if len(cell.inputs[0]) == 1 else None
    return None
