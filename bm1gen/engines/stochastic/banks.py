"""Large matrices are partitioned into banks of rows, each with separate memories and control registers."""

# A multiple of the block RAM width in every FPGA family, and within every tool's limit on a literal's width.
BANK_ROWS = 288


def split_into_banks(row_count: int) -> list[slice]:
    return [slice(start, min(start + BANK_ROWS, row_count)) for start in range(0, row_count, BANK_ROWS)]
