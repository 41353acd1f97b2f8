"""Jinja template rendering."""

from collections.abc import Callable

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from bm1gen.blocks.interface import Stream


def format_payload(stream: Stream) -> str:
    """Return the Verilog concatenation of the stream's payload ports."""
    return "{" + ", ".join(port.name for port in reversed(stream.payload_ports)) + "}"


def create_renderer(*packages: str) -> Callable[..., str]:
    """Return a function that renders a template from the `templates` directory of one of `packages`."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package) for package in packages]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals["format_payload"] = format_payload
    return lambda template, **values: environment.get_template(template).render(**values)


render = create_renderer("bm1gen.rtl")
