"""Shared by the commands: the MODEL argument with its compile options, and result printing."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bm1gen.errors import InputError, format_list

if TYPE_CHECKING:
    from bm1gen.compiler.design import Design
    from bm1gen.fpga.board import Board
    from bm1gen.model.model import Model
    from bm1gen.model.readings import ReadingsLike

INPUT_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)
OUTPUT_DIRECTORY = click.Path(file_okay=False, path_type=Path)

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")
group_option = click.option("--group", metavar="COLUMN", help="Start a new sequence wherever this column changes.")
sheet_option = click.option("--sheet", metavar="NAME", help="The workbook's sheet. [default: the one with the columns]")
port_option = click.option("--port", help="The board's serial port. [default: the only one that fits]")
board_option = click.option(
    "--board", metavar="NAME", required=True, help="A name from `bm1gen boards`, or a board file (.toml)."
)


class SeparatedList(click.ParamType):
    """A list of values joined by `separator`, each parsed by `parse`."""

    def __init__(self, parse: Callable[[str], object], name: str, separator: str = ",") -> None:
        self.parse, self.name, self.separator = parse, name, separator

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> tuple[object, ...]:
        try:
            return tuple(self.parse(part.strip()) for part in value.split(self.separator))
        except ValueError:
            self.fail(f"{value!r} is not of the form {self.name}", param, ctx)


_MODEL_OPTIONS = {
    "grid": {"type": SeparatedList(int, "N[xM]", "x"), "help": "Points a side, for a model on a grid."},
    "target": {"metavar": "NAME", "help": "For a BIF or XMLBIF network: the variable to infer."},
    "evidence": {"type": SeparatedList(str, "A,B,..."), "help": "For such a network: the variables that are read."},
}
_COMPILE_OPTIONS = {
    "engine": {
        "metavar": "NAME",
        "help": "bm1, paper, log, filter or tracker. [default: the smallest that meets the goal]",
    },
    "accuracy": {"type": float, "help": "The goal for mean total variation distance. [default: 0.05]"},
    "check_on": {"type": INPUT_FILE, "help": "Readings to check the accuracy on, in place of draws from the model."},
    "rng": {"metavar": "NAME", "help": "sobol, xsadd, lfsr, mt19937 or external."},
    "random_bits": {"type": INPUT_FILE, "help": "A recording of the source, for --rng external."},
    "cell": {"metavar": "NAME", "help": "bitplane or comparator."},
    "counter": {"metavar": "NAME", "help": "lfsr or binary."},
    "bits": {"type": int, "help": "Width of the stored values. [default: derived]"},
    "cycles": {"type": int, "help": "A fixed length, in place of the stop on evidence."},
    "lanes": {
        "type": int,
        "help": "Work in each clock: counts read for bm1; hypotheses for log; cells or transitions for tracker.",
    },
    "streams": {"type": int, "help": "For bm1: the bit streams that a sensor's rows share. [default: derived]"},
    "slice": {"type": int, "help": "For bm1: the sensors multiplied in each round. [default: all, if that works]"},
    "fold": {
        "is_flag": True,
        "default": None,
        "help": "Let the sensors share one datapath, and take an observation as beats. [default: where needed]",
    },
    "answer": {
        "metavar": "KIND",
        "help": "full, or summary: one beat of the best hypothesis, its probability and a grid's mean. [default: full]",
    },
    "input_levels": {
        "metavar": "NAME=FIRST:STEP:COUNT",
        "multiple": True,
        "callback": lambda context, option, values: values or None,
        "help": "The core takes a converter's own codes for this input, or for * all. Repeat it for others.",
    },
    "reloadable": {
        "is_flag": True,
        "default": None,
        "help": "Keep the model in tables that `upload` can replace, with headroom for retraining.",
    },
    "like": {
        "type": click.Path(exists=True, path_type=Path),
        "metavar": "DIR",
        "help": "Keep that design's options, ports, input codes and answer format, and any reloadable hardware.",
    },
    "flip_rates": {
        "metavar": "P[,P...]",
        "help": "Build a fault injector: one rate, or one for each bit; / between the steps of a block.",
    },
    "flip_sign": {"is_flag": True, "default": None, "help": "Let the injector flip the sign bit too."},
    "seed": {"type": int, "help": "Seeds the generators and the accuracy check. [default: 0]"},
}


@dataclass(frozen=True)
class Request:
    """MODEL and the options that were given with it."""

    source: str
    model_options: dict[str, Any]
    compile_options: dict[str, Any]
    group: str | None = None
    sheet: str | None = None

    def load_model(self) -> Model:
        """Load MODEL. With --like, adapt it to that design's inputs, so that it reads all of them."""
        from bm1gen.compiler.sources import load, load_design

        model = load(self.source, **self.model_options)
        if "like" not in self.compile_options:
            return model
        from bm1gen.compiler.like import align_to_design

        return align_to_design(model, load_design(self.compile_options["like"]))

    def get_compile_keywords(self) -> dict[str, Any]:
        """Return the keyword arguments for `bm1gen.compile`, except the data."""
        options = {name: value for name, value in self.compile_options.items() if name != "check_on"}
        if "random_bits" in options:
            options["random_bits"] = options["random_bits"].read_bytes()
        return options

    def load_check_readings(self, model: Model) -> ReadingsLike | None:
        """Return the readings of --check-on, or None."""
        path = self.compile_options.get("check_on")
        return None if path is None else self.load_readings(path, model)

    def load_readings(self, data: Path, model: Model) -> ReadingsLike:
        from bm1gen.data.table import read_readings

        return read_readings(data, model, self.group, self.sheet)

    def get_design(self, board: str | Path | None = None) -> Design:
        """Return the stored design if MODEL is a design directory, otherwise compile MODEL."""
        if (stored := self.load_stored_design()) is not None:
            return stored
        from bm1gen.compiler.compile import compile

        model = self.load_model()
        return compile(model, self.load_check_readings(model), board=board, **self.get_compile_keywords())

    def get_bare_design(self) -> Design:
        """Return the design, which must have no input converters or summary stage."""
        design = self.get_design()
        if design.spec.bare is not design.spec:
            raise InputError(
                "this command analyses the bare core, with full answers; "
                "name the model, without --answer summary or --input-levels"
            )
        return design

    def load_stored_design(self) -> Design | None:
        from bm1gen.compiler.sources import is_design, load_design

        if not is_design(self.source):
            return None
        design = load_design(self.source)
        if flags := [f"--{name.replace('_', '-')}" for name in self.model_options | self.compile_options]:
            raise InputError(f"{self.source} is compiled already, so {format_list(flags)} cannot apply; name its model")
        return design

    def make_design_factory(self) -> Callable[[Board | None], Design]:
        """Return a function from a board to the best design for it, even if that does not fit. All share one search."""
        from bm1gen.compiler.search import Search
        from bm1gen.engines.options import Options

        if (stored := self.load_stored_design()) is not None:
            return lambda board: stored
        if "like" in self.compile_options:
            design = self.get_design()
            return lambda board: design
        model = self.load_model()
        search = Search(model, self.load_check_readings(model), Options.from_keywords(**self.get_compile_keywords()))
        return lambda board: search.find_best(board)[0].design

    def check_output_paths(
        self, *outputs: Path | None, inputs: Sequence[Path | None] = (), plot: Path | None = None
    ) -> None:
        """Reject `outputs` or a `plot` that would overwrite a model file, a file named by an option, or `inputs`."""
        from bm1gen.files import protect_inputs, protect_model_file
        from bm1gen.model.file import BUILT_IN_MODELS

        files = [value for value in self.compile_options.values() if isinstance(value, Path)]
        protect_inputs([*outputs, plot], [BUILT_IN_MODELS.get(self.source, self.source), *files, *inputs])
        for output in filter(None, [*outputs, plot]):
            protect_model_file(output)
        if plot is not None:
            from bm1gen.analysis.plots import check_plot_path

            check_plot_path(plot)


def add_design_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add MODEL, its options and --json to a command. `function` receives them as `request` and `as_json`.

    Apply it directly under `@click.command`, so that MODEL is the first argument.
    """

    @functools.wraps(function)
    def call_with_request(model: str, **values: Any) -> None:
        def pop_options(names: Iterable[str]) -> dict[str, Any]:
            return {name: value for name in names if (value := values.pop(name)) is not None}

        options = pop_options(_MODEL_OPTIONS), pop_options(_COMPILE_OPTIONS)
        request = Request(model, *options, values.pop("group"), values.pop("sheet"))
        if request.group is not None and not (values.get("data") or "check_on" in request.compile_options):
            raise click.UsageError("--group names a column of DATA or of --check-on, but there is neither")
        check_sheet_option(request.sheet, values.get("data"), request.compile_options.get("check_on"))
        function(request=request, **values)

    command_parameters = vars(call_with_request).pop("__click_params__", [])
    json_option(sheet_option(group_option(call_with_request)))
    for name, settings in reversed((_MODEL_OPTIONS | _COMPILE_OPTIONS).items()):
        click.option(f"--{name.replace('_', '-')}", **settings)(call_with_request)
    vars(call_with_request)["__click_params__"] += command_parameters
    return click.argument("model")(call_with_request)


def check_sheet_option(sheet: str | None, *paths: Path | None) -> None:
    """Reject a --sheet that would apply to none of `paths`."""
    if sheet is None:
        return
    from bm1gen.data.formats import is_workbook

    if not any(path and is_workbook(path) for path in paths):
        raise click.UsageError("--sheet names a sheet of an .xlsx or .xlsm data file, but none is given")


def print_result(as_json: bool, result: Mapping[str, object], text: str) -> None:
    """Print `result` as JSON, with NaN as null, if `as_json`; otherwise print `text`."""
    import msgspec

    click.echo(msgspec.json.encode(result, enc_hook=_to_json_value).decode() if as_json else text)


def format_table(rows: Sequence[Mapping[str, object]], omit: str = "") -> str:
    """Return `rows` as aligned columns, with their keys as headings, except for the column `omit`."""
    from tabulate import tabulate

    def format_cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
        return "" if value is None else str(value)

    cells = [{key.replace("_", " "): format_cell(row[key]) for key in row if key != omit} for row in rows]
    return tabulate(cells, headers="keys", disable_numparse=True)


def get_design_metadata(design: Design) -> dict[str, Any]:
    """Return the JSON fields that every command reports for a design."""
    return {
        "name": design.name,
        "engine": design.engine,
        "fingerprint": design.fingerprint,
        "accuracy": design.accuracy,
        "meets_goal": design.meets_goal,
    }


def _to_json_value(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value.tolist()
