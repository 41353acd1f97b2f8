"""Random number generators for the matrix columns, each with a software model and gateware."""

from typing import get_args

from bm1gen.blocks.generators.external import External
from bm1gen.blocks.generators.lfsr import Lfsr
from bm1gen.blocks.generators.mt19937 import Mt19937
from bm1gen.blocks.generators.sobol import Sobol
from bm1gen.blocks.generators.xsadd import Xsadd

AnyGenerator = Sobol | Xsadd | Lfsr | Mt19937 | External
GENERATORS: dict[str, type[AnyGenerator]] = {kind.__struct_config__.tag: kind for kind in get_args(AnyGenerator)}
