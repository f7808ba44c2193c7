"""`spark-dist predict`: scores a file with a saved model, without Spark."""

import argparse
from pathlib import Path

from spark_dist.cli import csv_options
from spark_dist.cli.arguments import Commands, count, setting
from spark_dist.errors import SettingError


def add_commands(commands: Commands) -> None:
    command = commands.add_parser("predict", help="score a Parquet or CSV file, without Spark")
    command.set_defaults(run=_predict)
    command.add_argument(
        "model",
        help="the folder of a saved model or pipeline, or its URL, such as s3a:// or hdfs://",
    )
    command.add_argument("input", type=Path, help="a CSV file, or a Parquet file or folder")
    command.add_argument("output", type=Path, help="a new .csv, .tsv or .parquet file")
    command.add_argument(
        "--columns", nargs="+", metavar="NAME", help="the columns to add (default: all the model's)"
    )
    command.add_argument(
        "--type",
        type=setting,
        action="append",
        default=[],
        metavar="COLUMN=TYPE",
        help="a column's Spark type in the fit, such as age=int, if the model does not record it",
    )
    command.add_argument(
        "--conf",
        type=setting,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="spark.sql.ansi.enabled or spark.sql.session.timeZone, for a SQLTransformer",
    )
    command.add_argument("--batch-rows", type=count, default=10_000, metavar="N")
    command.add_argument("--overwrite", action="store_true", help="replace the output if it exists")
    csv_options.add_options(command)


def _predict(options: argparse.Namespace) -> None:
    from spark_dist import serving
    from spark_dist.serving.files.scoring import score_file

    source, target = options.input, options.output
    if not source.exists():
        raise SettingError(f"there is no file {source}")
    if target.suffix.lower() not in (".csv", ".tsv", ".parquet") or target.is_dir():
        raise SettingError(f"the output must be a .csv, .tsv or .parquet file, not {target}")
    if target.exists() and not options.overwrite:
        raise SettingError(f"{target} exists. Pass --overwrite to replace it.")
    predictor = serving.load(options.model, options.columns, dict(options.type), dict(options.conf))
    dialect = csv_options.dialect_of(options)
    report = score_file(predictor, source, target, options.batch_rows, dialect)
    skipped = f"; the model skipped {rows:,}" if (rows := report.read - report.written) else ""
    print(f"Wrote {report.written:,} rows to {target}{skipped}")
    for note in report.notes:
        print(f"  {note}")
    for name, unseen in report.unseen.items():
        print(f"  unseen values in column '{name}': {unseen:,} of {report.read:,}")
