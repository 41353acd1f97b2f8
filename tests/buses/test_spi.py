"""SPI at its pins: timing, and the driver's detection of line errors."""

import binascii
import ctypes
import itertools
import subprocess
from collections import Counter

import numpy as np
import pytest
from bus_designs import build_wrapper, get_design, make_inputs
from c_header import CompiledHeader, Driver, simulate_answers
from retrained import compile_version
from support import make_random_inputs, requires_tool, requires_verilator

from bm1gen.buses.tables_file import encode_tables_file
from bm1gen.rtl.backends import build_with_verilator

pytestmark = [
    requires_tool("gcc"),
    requires_verilator,
    pytest.mark.filterwarnings("ignore::bm1gen.errors.Bm1genWarning"),
]
KINDS = ["filter", "tracker", "reloadable"]  # with settings; folded and stateful; with uploads
VERSION, STATE, VALUE, RESET, ASK_VALUES, SET_ADDRESS, SET_VALUE, CHECK = 0, 0x10, 0x14, 0x1C, 0x28, 0x2C, 0x30, 0x34
BAD_CRC = -10
CLOCK_PERIOD = 100
WRITE_BIT = 2 << 32

# Each input line is a frame. The master samples MISO `sample_time` after the rising edge of SCK, or before it if < 0.
_MASTER = """
module master;
  reg clk = 0, rst = 1, sck = 0, mosi = 0;
  reg [2:0] cs_n = 7;
  wire [2:0] miso;
  always #50 clk = !clk;
  always @(posedge clk) rst <= 0;
  %s
  integer slave, mode, half_period, sample_time;
  reg [39:0] frame;
  reg sampled;
  initial begin
    while ($fscanf(32'h80000000, "%%d %%d %%d %%d %%h", slave, mode, half_period, sample_time, frame) == 5) begin
      sck = mode == 3;
      #(half_period) cs_n = ~(3'b1 << slave);
      repeat (40) begin
        {sck, mosi} = {1'b0, frame[39]};
        if (sample_time < 0) begin
          #(half_period + sample_time) sampled = miso[slave];
          #(-sample_time) sck = 1;
          #(half_period);
        end else begin
          #(half_period) sck = 1;
          #(sample_time) sampled = miso[slave];
          #(half_period - sample_time);
        end
        frame = {frame[38:0], sampled};
      end
      {sck, cs_n} = {mode == 3, 3'd7};
      $display("%%h", frame);
      $fflush;
    end
    $finish;
  end
endmodule
"""
# The firmware's side, as the manual describes it.
_FIRMWARE = """
typedef void transfer_function(uint8_t *frame);
static transfer_function *transfer;
static uint32_t read_register(void *context, uint32_t offset) {
  uint8_t frame[5];
  (void)context;
  top_spi_frame(frame, offset, 0, 0);
  transfer(frame);
  return top_spi_word(frame);
}
static void write_register(void *context, uint32_t offset, uint32_t word) {
  uint8_t frame[5];
  (void)context;
  top_spi_frame(frame, offset, 1, word);
  transfer(frame);
}
static inline int top_start(top_device *device, transfer_function *function) {
  transfer = function;
  return top_open(device, read_register, write_register, NULL);
}
"""


@pytest.fixture(scope="module")
def simulator(tmp_path_factory):
    directory = tmp_path_factory.mktemp("spi")
    pins = ".clk(clk), .rst(rst), .spi_sck(sck), .spi_mosi(mosi), .spi_cs_n(cs_n[{0}]), .spi_miso(miso[{0}])"
    slaves = "".join(f"{kind}_core_spi slave{index} ({pins.format(index)});" for index, kind in enumerate(KINDS))
    (directory / "all.v").write_text(_MASTER % slaves + "".join(build_wrapper(kind, "spi")[1] for kind in KINDS))
    program = build_with_verilator(directory, ["all.v"], "master", ["--binary", "-Wno-PINMISSING", "-Wno-WIDTH"])
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process
        process.communicate()


class SpiMaster:
    """`flips` maps a frame's index to the masks of the bits that are inverted on MOSI and on MISO."""

    def __init__(self, simulator, kind, mode=0, half_period=4 * CLOCK_PERIOD + 1, sample_time=1):
        self.simulator, self.parameters = simulator, (KINDS.index(kind), mode, half_period, sample_time)
        self.frames, self.flips, self.response = [], {}, 0

    def transfer(self, frame):
        mosi_mask, miso_mask = self.flips.get(len(self.frames), (0, 0))
        self.frames.append(frame)
        # Polling until a timeout is slow to simulate, and every core here has settled long before ten frames.
        is_repeated_poll = self.frames[-10:] == [frame] * 10 and not frame & WRITE_BIT and not self.response >> 31 & 1
        if not is_repeated_poll:
            print(*self.parameters, f"{frame ^ mosi_mask:x}", file=self.simulator.stdin, flush=True)
            self.response = int(self.simulator.stdout.readline(), 16)
        return self.response ^ miso_mask

    def read(self, offset):
        return self.transfer(offset << 32) & 0xFFFFFFFF

    def write(self, offset, word):
        self.transfer(offset + 2 << 32 | word)


class SpiDriver(Driver):
    def __init__(self, simulator, kind, directory, spec=None):
        spec = spec or get_design(kind).spec
        c = CompiledHeader(directory, spec, get_design(kind).model, "spi", more=_FIRMWARE)
        super().__init__(c, spec, SpiMaster(simulator, kind))
        self._callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._transfer)

    def _transfer(self, frame):
        received = self.hardware.transfer(int.from_bytes(ctypes.string_at(frame, 5)))
        ctypes.memmove(frame, received.to_bytes(5), 5)

    def open(self):
        return self.c.start(self.device, self._callback)


@pytest.mark.parametrize("mode", [0, 3])
@pytest.mark.parametrize("half_period", [400, 401, 437, 10_000])
def test_miso_is_valid_from_before_the_rising_edge_until_the_falling_edge(simulator, mode, half_period):
    identity = get_design("filter").spec.board_hash
    expected = [0xB1610001, int.from_bytes(identity[4:]), int.from_bytes(identity[:4])]
    for sample_time in [2 * CLOCK_PERIOD + 1 - half_period, *np.linspace(1, half_period - 1, 9, dtype=int).tolist()]:
        master = SpiMaster(simulator, "filter", mode, half_period, sample_time)
        assert [master.read(offset) for offset in (0, 4, 8)] == expected, sample_time


def test_check_is_state_xor_the_standard_crc_of_the_covered_frames(simulator):
    master = SpiMaster(simulator, "filter")
    master.write(RESET, 0)
    master.write(SET_ADDRESS, 1)
    assert master.read(VALUE) == 0
    master.read(CHECK)
    master.write(SET_ADDRESS, 2)
    master.write(ASK_VALUES, 1)
    value, state = master.read(VALUE), master.read(STATE)
    covered = bytes.fromhex(f"2e00000001 2a00000001 14{value:08x}")
    assert master.read(CHECK) == state ^ binascii.crc_hqx(covered, 0xFFFF)


def run_firmware(driver, inputs, tables_file):
    """Return each observation's answer or error code. An error before the first observation is the only element."""
    error = driver.open()
    if tables_file and error in (0, -5):
        error = driver.c.upload_buffer(driver.device, tables_file, ctypes.c_size_t(len(tables_file)))
    if error:
        return [error]
    outcomes = []
    for row, codes in enumerate(inputs.codes):
        driver.c.interrupt(driver.device, row % 2)
        outcomes.append(driver.infer(codes, with_values=row != 1))
    return outcomes


@pytest.mark.parametrize("kind", KINDS)
def test_no_flipped_bit_gives_a_wrong_answer(simulator, kind, tmp_path):
    """334 flips a design. They cycle through the frames, and alternate between MOSI and MISO."""
    design = compile_version("tables", 1) if kind == "reloadable" else get_design(kind)
    tables_file = design.spec.reloadable and encode_tables_file(design.spec, design.model)
    driver, inputs, rng = (
        SpiDriver(simulator, kind, tmp_path),
        make_random_inputs(design.spec, 2),
        np.random.default_rng(0),
    )
    expected = simulate_answers(design.spec, inputs)
    expected[1] = (*expected[1][:2], None)
    master, errors = driver.hardware, Counter()
    assert run_firmware(driver, inputs, tables_file) == expected
    frames = master.frames
    for index, on_miso in itertools.islice(itertools.cycle(itertools.product(range(len(frames)), [0, 1])), 334):
        is_write = frames[index] & WRITE_BIT
        # Only bits that the receiver uses: a write has no MISO data, and a read has no MOSI data.
        if on_miso and not is_write:
            masks = (0, 1 << int(rng.integers(32)))
        else:
            masks = (1 << int(rng.integers(0 if is_write and on_miso else 32, 40)), 0)
        master.frames, master.flips = [], {index: masks}
        outcomes = run_firmware(driver, inputs, tables_file)
        errors.update(outcome for outcome in outcomes if isinstance(outcome, int))
        for outcome, answer in zip(outcomes, expected, strict=False):
            assert isinstance(outcome, int) or outcome == answer, (index, masks)
    assert errors[BAD_CRC] > 10
    master.flips = {}
    assert run_firmware(driver, inputs, tables_file) == expected


def test_firmware_may_poll_and_write_settings_without_the_driver(simulator, tmp_path):
    driver, spec = SpiDriver(simulator, "filter", tmp_path), get_design("filter").spec.with_flip_rates(0.3)
    assert driver.open() == 0
    for address, value in enumerate(spec.settings):
        driver.hardware.write(SET_ADDRESS, address)
        driver.hardware.write(SET_VALUE, value)
    for offset in range(0, 0x40, 4):
        driver.hardware.read(offset)
    driver.spec = spec
    driver.assert_answers(make_inputs(spec, 20))


def test_a_wrapper_without_the_check_register_still_answers(simulator, tmp_path):
    driver = SpiDriver(simulator, "filter", tmp_path)
    transfer = driver.hardware.transfer
    driver.hardware.transfer = lambda frame: transfer(0xFC << 32 if frame >> 32 == CHECK else frame)
    assert driver.open() == 0
    driver.assert_answers(make_inputs(driver.spec, 6))
