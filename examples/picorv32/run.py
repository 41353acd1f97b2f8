"""Put a classifier on a PicoRV32's bus, and run firmware that prints its labels, in simulation.

Needs Verilator 5, riscv64-unknown-elf-gcc, and `pip install pythondata-cpu-picorv32`.
"""

import subprocess
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import pythondata_cpu_picorv32
from sklearn import datasets
from sklearn.naive_bayes import GaussianNB

import bm1gen

EXAMPLE_DIRECTORY = Path(__file__).resolve().parent
IMPLEMENTATIONS = ("hardware", "plain C", "C with tables")  # in the firmware's output order
_STEPS_PER_NAT = 64  # fixed-point scale of the cost tables


class FirmwareResult(NamedTuple):
    labels: list[str]
    clocks: np.ndarray


def train(name: str) -> tuple[GaussianNB, bm1gen.Design, np.ndarray]:
    """Return the fitted classifier, its design, and the data set's rows as float32, as the firmware stores them."""
    data = getattr(datasets, f"load_{name}")()
    classifier = GaussianNB(var_smoothing=0.01 if name == "digits" else 1e-9)  # some pixels never change
    classifier.fit(data.data, data.target_names.astype(str)[data.target])
    return classifier, bm1gen.compile(classifier, data.data), data.data.astype(np.float32)


def simulate(
    classifier: GaussianNB, design: bm1gen.Design, rows: np.ndarray, directory: Path
) -> dict[str, FirmwareResult]:
    def run_tool(*arguments: object) -> str:
        return subprocess.run(
            list(map(str, arguments)), cwd=directory, stdout=subprocess.PIPE, text=True, check=True
        ).stdout

    design.write(directory, "classifier", bus="wishbone")
    (directory / "data.h").write_text(format_data_header(classifier, design, rows))

    flags = "-march=rv32im -mabi=ilp32 -O3 -std=c99 -Wall -Wextra -Werror -ffreestanding -nostdlib -I.".split()
    linker_flags = ["-Wl,--no-warn-rwx-segments", "-T", EXAMPLE_DIRECTORY / "firmware.ld", "-lgcc"]
    run_tool("riscv64-unknown-elf-gcc", *flags, EXAMPLE_DIRECTORY / "firmware.c", *linker_flags, "-o", "firmware.elf")
    run_tool("riscv64-unknown-elf-objcopy", "-O", "binary", "firmware.elf", "firmware.bin")
    image = (directory / "firmware.bin").read_bytes()
    np.savetxt(directory / "firmware.hex", np.frombuffer(image + bytes(-len(image) % 4), "<u4"), "%08x")

    sources = [
        pythondata_cpu_picorv32.data_file("picorv32.v"),
        EXAMPLE_DIRECTORY / "soc.v",
        "classifier_wishbone.v",
        "classifier.v",
    ]
    make_flags = ["-MAKEFLAGS", "OPT_GLOBAL=-O0 OPT_FAST=-O1"]
    run_tool("verilator", "--binary", *make_flags, "-Wno-lint", "-Wno-TIMESCALEMOD", "--top-module", "soc", *sources)
    stdout = run_tool(directory.resolve() / "obj_dir" / "Vsoc")
    table = np.array([line.split("\t") for line in stdout.splitlines() if "\t" in line])
    if len(table) != len(rows):
        raise click.ClickException(f"the firmware printed {len(table)} of {len(rows)} rows:\n{stdout}")
    return {
        implementation: FirmwareResult(table[:, 2 * index].tolist(), table[:, 2 * index + 1].astype(int))
        for index, implementation in enumerate(IMPLEMENTATIONS)
    }


def format_data_header(classifier: GaussianNB, design: bm1gen.Design, rows: np.ndarray) -> str:
    """Return data.h: the test rows and model parameters as C arrays. Costs are negative log-probabilities."""
    weights, log_normalizers = 0.5 / classifier.var_, 0.5 * np.log(classifier.var_)
    prior = -np.log(classifier.class_prior_)
    tables = []
    for sensor, scale in enumerate(design.spec.scales):
        costs = (scale.values[:, None] - classifier.theta_[:, sensor]) ** 2 * weights[:, sensor] + log_normalizers[
            :, sensor
        ]
        tables.append(np.vstack([costs - costs.min(axis=1, keepdims=True), 0 * prior]))  # the last code is "missing"
    arrays = {
        "float rows": rows,
        "float means": classifier.theta_,
        "float weights": weights,
        "float constants": prior + log_normalizers.sum(axis=1),
        "uint16_t costs": np.rint(np.vstack(tables) * _STEPS_PER_NAT).clip(max=0xFFFF).astype(int),
        "uint32_t prior_costs": np.rint(prior * _STEPS_PER_NAT).astype(int),
        "uint32_t first_rows": np.cumsum([0] + [len(table) for table in tables]),
    }
    lines = []
    for name, array in arrays.items():
        shape, content = "".join(f"[{size}]" for size in array.shape), str(array.tolist())
        lines.append(f"static const {name}{shape} = {content.replace('[', '{').replace(']', '}')};\n")
    return "".join(lines)


@click.command(help=__doc__)
@click.argument("dataset", type=click.Choice(["iris", "wine", "digits"]), default="iris")
@click.option("-o", "--output", type=click.Path(file_okay=False, path_type=Path), default="build/picorv32")
def main(dataset: str, output: Path) -> None:
    classifier, design, rows = train(dataset)
    rows = rows[:: len(rows) // 30]
    results = simulate(classifier, design, rows, output)
    print(*results["hardware"].labels)
    if results["hardware"].labels != design.predict(rows).tolist():
        raise click.ClickException("the hardware's labels differ from design.predict")
    for implementation, result in results.items():
        agreement = np.mean(classifier.predict(rows) == result.labels)
        clocks = result.clocks.mean()
        print(f"{implementation}: {clocks:,.0f} clocks an answer; {agreement:.1%} of labels are scikit-learn's")


if __name__ == "__main__":
    main()
