"""A recoder's datapath in gateware."""

from typing import NamedTuple

import numpy as np
from amaranth.hdl import Cat, Const, Module, Mux, Value

from bm1gen.blocks.converters.banks import Lines, Recoder, Runs, get_lookup_latency
from bm1gen.blocks.memories import read_rom, read_table
from bm1gen.blocks.packing import count_tree_levels, to_bits
from bm1gen.blocks.pipeline import compare_ge, multiply, multiply_constant, register

Entry = dict[str, Value]  # a sensor's row of the directory


class Recoded(NamedTuple):
    word: Value
    missing: Value


def add_recoder(m: Module, recoder: Recoder, sensor_index: Value, code: Value, name: str) -> Recoded:
    """Return the word for `code`, `recoder.latency` clocks later. `sensor_index` indexes `recoder.sensors`."""
    entry, delay = _read_directory(m, recoder, sensor_index, name), recoder.bank_latency
    code = register(m, code, f"{name}_code", recoder.directory_latency)
    missing = register(m, _compare_ge(code, entry["count"]), f"{name}_missing", delay)
    code, bank = code[: max(1, count_tree_levels(int(recoder.count.max())))], register(m, entry["bank"], "bank", delay)
    word = register(m, code, "passing", delay).shift_left(1) if recoder.bank.max() == len(recoder.banks) else None
    for index, datapath in enumerate(recoder.banks):
        if isinstance(datapath, Lines):
            bank_word = _evaluate_line(m, datapath, entry, code)
        else:
            bank_word = _lookup_run(m, datapath, entry, code, name)
        bank_word = register(m, bank_word, f"{name}_word", delay - datapath.latency)
        word = bank_word if word is None else Mux(bank == index, bank_word, word)
    assert word is not None
    return Recoded(Mux(missing, register(m, entry["missing"], "missing_word", delay), word), missing)


def _read_directory(m: Module, recoder: Recoder, sensor_index: Value, name: str) -> Entry:
    entry: Entry = {field: Const(int(column[0])) for field, column in recoder.directory.items()}
    if stored := recoder.stored_directory:
        columns = [to_bits(column, int(column.max()).bit_length()) for column in stored.values()]
        word = register(m, read_rom(m, np.hstack(columns), sensor_index, f"{name}_directory"), "entry")
        for field, bits in zip(stored, columns, strict=True):
            entry[field], word = word[: bits.shape[1]], word[bits.shape[1] :]
    return entry


def _compare_ge(code: Value, bound: Value) -> Value:
    return compare_ge(code, bound.value) if isinstance(bound, Const) else code >= bound


def _evaluate_line(m: Module, bank: Lines, entry: Entry, code: Value) -> Value:
    if bank.is_one_line:
        value = multiply_constant(m, code, int(bank.slope[0]), bank.product_width, int(bank.offset[0]), bank.latency)
    else:
        product = register(m, multiply(m, code, entry["slope"]), "scaled")
        value = register(m, (product + register(m, entry["offset"], "offset", 2))[: bank.product_width], "line")
    below, above, mask = (register(m, entry[field], field, bank.latency) for field in ("below", "above", "mask"))
    ge_low, ge_high = (register(m, _compare_ge(code, entry[end]), end, bank.latency) for end in ("low", "high"))
    return Mux(ge_high, above, Mux(ge_low, (value[bank.shift :] & mask).shift_left(1), below))


def _lookup_run(m: Module, bank: Runs, entry: Entry, code: Value, name: str) -> Value:
    key = Cat(code[: bank.code_bits], entry["kind"][: int(bank.kind.max()).bit_length()])
    if bank.method == "table":
        return _lookup_table(m, bank.table, key, f"{name}_table")
    if bank.method == "compare":
        # Each start that is <= the key XORs the previous run's word into its own.
        changes = np.r_[bank.run_words[0], bank.run_words[1:] ^ bank.run_words[:-1]]
        reached = register(m, Cat(compare_ge(key, start) for start in bank.starts.tolist()), f"{name}_reached")
        planes = to_bits(changes, int(bank.run_words.max()).bit_length()).T
        bits = [Cat(reached[run] for run in np.flatnonzero(plane).tolist()) for plane in planes]
        return register(m, Cat(terms.xor() for terms in bits), f"{name}_run")
    run: Value = Cat()
    for depth, starts in enumerate(bank.levels):
        start, delay = _lookup_table(m, starts, run, f"{name}_starts{depth}"), get_lookup_latency(len(starts))
        key, run = register(m, key, "key", delay), register(m, run, "run", delay) if depth else run
        key, run = register(m, key, "key"), register(m, Cat(_compare_ge(key, start), run), "run")
    return _lookup_table(m, bank.leaves, run, f"{name}_words")


def _lookup_table(m: Module, values: np.ndarray, address: Value, name: str) -> Value:
    return register(m, read_table(m, values, address, name), name, get_lookup_latency(len(values)) - 1)
