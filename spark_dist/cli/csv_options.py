"""The options that say how a CSV file is written, for `spark-dist predict` and the example job."""

import argparse
import dataclasses
import io
from typing import TYPE_CHECKING

from spark_dist.cli.arguments import count

if TYPE_CHECKING:
    from spark_dist.serving.files.csv import CsvDialect


def add_options(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("CSV files")
    add = group.add_argument
    add(
        "--delimiter",
        "--separator",
        type=_character,
        help=r"the character between fields; \t for a tab (default: the header's)",
    )
    add("--encoding", type=_encoding, default="utf-8", help="such as cp1252 (default: utf-8)")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    for flag, name, words in (
        ("--null", "nulls", "a cell that means null"),
        ("--not-null", "not_nulls", "a cell, such as NA, that does not mean null"),
    ):
        add(flag, dest=name, action="append", default=[], metavar="TEXT", help=words)
    add("--skip-lines", type=count, default=0, metavar="N", help="lines above the header")
    add("--multiline", action="store_true", help="quoted cells hold lines that look like rows")
    add("--keep-totals", action="store_true", help="rows that look like totals are records")
    return group


def dialect_of(options: argparse.Namespace) -> "CsvDialect":
    from spark_dist.serving.files.csv import CsvDialect

    names = (field.name for field in dataclasses.fields(CsvDialect))
    return CsvDialect(**{name: getattr(options, name) for name in names})


def _character(text: str) -> str:
    text = text.replace(r"\t", "\t")
    if len(text) != 1 or not text.isascii() or text in '"\r\n':
        raise argparse.ArgumentTypeError(
            f"{text!r} is not one ASCII character that can part fields"
        )
    return text


def _encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name!r} is not an encoding of text") from None
    return name
