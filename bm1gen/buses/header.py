"""TOP.h: a design's names, its encoder and its driver, in C99."""

import itertools
import math
import textwrap
from collections.abc import Iterable

from bm1gen.blocks.flags.clipping import derive_clip_hold
from bm1gen.blocks.flags.hold import MAX_WITNESS_COUNT, FlagHold
from bm1gen.buses import spi
from bm1gen.buses.c_rules import Rules
from bm1gen.buses.c_text import choose_c_unsigned, format_c_double, format_c_string, make_c_names
from bm1gen.buses.tables_file import encode_tables_file
from bm1gen.buses.words import get_packed_fields
from bm1gen.buses.wrapper import Wrapper
from bm1gen.model.model import Model
from bm1gen.rtl.testbench import get_timeout_cycles

_MAX_MACROS = 1024  # per family; beyond it, only the strings are generated


def render_header(wrapper: Wrapper, model: Model, clip_hold: FlagHold | None = None) -> str:
    """Return the header's text. Designs stored before format 3 have no `clip_hold`, so one is derived."""
    spec, rules = wrapper.spec, Rules(wrapper.spec.get_host_model(model), wrapper.spec.scales)
    input_indices = {name: index for index, name in enumerate(model.encoder_order)}
    categories = [
        (input_indices[name], text, number)
        for name, category_numbers in rules.categories.items()
        for text, number in category_numbers.items()
    ]
    inputs, upload = make_c_names(model.encoder_order), spec.upload_writes()
    addresses = [address for address, _ in upload]
    labels = [] if model.grid else [str(label) for label in model.classes_.tolist()]
    macros = {
        "LABEL": dict(zip(make_c_names(labels), itertools.count())),
        "INPUT": dict(zip(inputs, itertools.count())),
        "CATEGORY": dict(
            zip(
                make_c_names(f"{inputs[index]} {text}" for index, text, _ in categories),
                (f"({number!r})" for *_, number in categories),
                strict=True,
            )
        ),
    }
    return wrapper.render(
        "header.h.jinja",
        p=wrapper.core_name,
        P=wrapper.core_name.upper(),
        model=model,
        labels=labels,
        macros={family: members for family, members in macros.items() if 0 < len(members) <= _MAX_MACROS},
        categories=categories,
        rules=rules,
        input_of_sensor=[input_indices[name] for name in model.sensor_inputs],
        missing_codes=[scale.count for scale in spec.scales],
        sent={field.name: field for field in get_packed_fields(spec.interface.observations)},
        received={field.name: field for field in get_packed_fields(spec.interface.results)},
        law=spec.value_law,
        upload_runs=[f"{{{address},{len(list(run))}}}" for address, run in itertools.groupby(addresses)],
        tables_file=encode_tables_file(spec, model) if spec.reloadable else b"",
        timeout_cycles=get_timeout_cycles(spec),
        clip_hold=clip_hold or derive_clip_hold(model, spec.bare.scales),
        max_witnesses=MAX_WITNESS_COUNT,
        spi=spi if isinstance(wrapper.bridge, spi.Spi) else None,
        exp=math.exp,
        c_string=format_c_string,
        c_double=format_c_double,
        c_unsigned=choose_c_unsigned,
        c_list=_format_c_list,
        c_words=lambda words: _format_c_list(f"0x{word:X}" for word in words),
        c_doubles=lambda numbers: _format_c_list(map(format_c_double, numbers)),
    )


def _format_c_list(items: Iterable[object]) -> str:
    """Return the body of an initializer list. `items` must contain no spaces."""
    return textwrap.fill(" ".join(f"{item}," for item in items), 116, break_on_hyphens=False).replace("\n", "\n    ")
