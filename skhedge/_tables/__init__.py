"""Read tables as users have them, or say in which row and column that fails."""

from skhedge._tables.batches import (
    READ_AS_IS,
    as_batch,
    by_name,
    is_empty,
    per_row_options,
)
from skhedge._tables.dates import DATE_FIX
from skhedge._tables.features import Features, in_order, read_columns, read_features
from skhedge._tables.labels import Labels, Table, with_columns
from skhedge._tables.layout import check_columns
from skhedge._tables.long import LongTable, first_out_of_order, split_long
from skhedge._tables.markets import (
    as_dates,
    check_market,
    ending_in,
    has_price,
    survivable,
    to_relatives,
    with_average,
)
from skhedge._tables.reading import (
    check_aligned,
    indexed_by_dates,
    read_table,
    read_target,
    required_target,
)

__all__ = [
    "DATE_FIX",
    "READ_AS_IS",
    "Features",
    "Labels",
    "LongTable",
    "Table",
    "as_batch",
    "as_dates",
    "by_name",
    "check_aligned",
    "check_columns",
    "check_market",
    "ending_in",
    "first_out_of_order",
    "has_price",
    "in_order",
    "indexed_by_dates",
    "is_empty",
    "per_row_options",
    "read_columns",
    "read_features",
    "read_table",
    "read_target",
    "required_target",
    "split_long",
    "survivable",
    "to_relatives",
    "with_average",
    "with_columns",
]
