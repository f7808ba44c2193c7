"""Reads a saved stage's folder: its JSON metadata, and its Parquet and text parts."""

import json
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from scipy import sparse

from spark_dist.errors import SparkDistError, UnsupportedError
from spark_dist.saved_format import (
    INPUT_SCHEMA,
    MANIFEST,
    MODEL_EXTRAS,
    NESTED_MODEL,
    VERSION_KEY,
    check_manifest,
    check_version,
)
from spark_dist.serving.steps import Earlier, Fold

_OLDEST_SPARK = (3, 0)
_CHECKSUM_MAGIC = b"crc\0"


class SavedStage:
    """A saved stage. A Param that is asked for must have a value, unless a default is given."""

    def __init__(self, path: Path, earlier: Earlier, fold: Fold = str.lower) -> None:
        self.path, self.earlier = path, earlier
        self.metadata = self._json("metadata")
        if VERSION_KEY in self.metadata:
            check_version(self.metadata, str(path))
        self.class_name: str = self.metadata["class"]
        self.name = self.class_name.rpartition(".")[2]
        self.uid: str = self.metadata["uid"]
        self.version = tuple(map(int, self.metadata["sparkVersion"].split(".")[:2]))
        if self.version < _OLDEST_SPARK:
            raise UnsupportedError(
                f"{path} was saved by Spark {self.metadata['sparkVersion']}. "
                "Load it and save it again with Spark 3.5 or later."
            )
        if (path / MANIFEST).exists():
            files = {file.relative_to(path).as_posix() for file in path.glob("*/*")}
            check_manifest(self._json(MANIFEST), files, str(path))
        is_exact = (path / INPUT_SCHEMA).exists() and self._json(INPUT_SCHEMA).get("caseSensitive")
        self.fold: Fold = str if is_exact else fold
        self.set_params = dict(self.metadata["paramMap"])
        if (path / MODEL_EXTRAS).exists():
            extras = self._json(MODEL_EXTRAS)
            check_version(extras, str(path))
            self.set_params |= extras["paramMap"]
        self.params = self.metadata.get("defaultParamMap", {}) | self.set_params

    def part(self, *names: str) -> "SavedStage":
        """The stage that is saved in a folder of this one."""
        if not (path := self.path.joinpath(*names)).is_dir():
            raise self.missing("/".join(names))
        return SavedStage(path, self.earlier, self.fold)

    def unwrapped(self) -> "SavedStage":
        """MLlib's model, if this is the Python stage in which spark_dist saved it."""
        public = ("classification", "clustering", "feature", "recommendation", "regression")
        is_wrapper = self.class_name.removeprefix("spark_dist.").partition(".")[0] in public
        return self.part(NESTED_MODEL) if is_wrapper and "facts" not in self.metadata else self

    def has(self, param: str) -> bool:
        return self.params.get(param) is not None

    def text(self, param: str) -> str:
        return str(self.params[param])

    def column(self, param: str) -> str:
        """A column's name. It is empty if the column is turned off."""
        return self.params.get(param) or ""

    def flag(self, param: str) -> bool:
        return bool(self.params[param])

    def integer(self, param: str) -> int:
        return int(self.params[param])

    def number(self, param: str) -> float:
        return float(self.params[param])  # NaN and the infinities are saved as text

    def numbers(self, param: str) -> np.ndarray:
        return np.array(self.params[param], float)

    def texts(self, param: str) -> list[str]:
        return list(self.params.get(param) or ())

    def column_pairs(self) -> list[tuple[str, str]]:
        """Each input column with its output, from either form of the Params."""
        if inputs := self.texts("inputCols"):
            return list(zip(inputs, self.texts("outputCols"), strict=True))
        return [(self.text("inputCol"), self.text("outputCol"))]

    def table(self, part: str = "data") -> pa.Table:
        tables = []
        for data in self._files(part):
            try:
                file = parquet.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
                tables.append(file.read(use_threads=False))
            except (pa.ArrowException, OSError) as error:
                raise self.damaged(part) from error
        return pa.concat_tables(tables)

    def row(self) -> pa.StructScalar:
        """The one row of the part `data`."""
        (row,) = self.table().to_struct_array()
        return row

    def lines(self, part: str) -> str:
        """The text of a part."""
        return b"".join(self._files(part)).decode()

    def check_metadata(self) -> None:
        """Checks the metadata against its checksums, as Spark does."""
        self.lines("metadata")

    def missing(self, part: str) -> SparkDistError:
        return SparkDistError(f"{self.path} is not a whole model: its '{part}' part is missing")

    def damaged(self, part: str) -> SparkDistError:
        return SparkDistError(f"{self.path} is not a whole model: its '{part}' part is damaged")

    def _json(self, part: str) -> dict:
        try:
            return dict(json.loads(b"".join(path.read_bytes() for path in self._paths(part))))
        except (TypeError, ValueError) as error:
            raise self.damaged(part) from error

    def _paths(self, part: str) -> list[Path]:
        folder = self.path / part
        paths = sorted(folder.glob("[!._]*"))
        checked = {folder / path.name[1:-4] for path in folder.glob(".[!_]*.crc")}
        if not paths:
            raise self.missing(part)
        for path in checked.difference(paths):
            raise self.missing(f"{part}/{path.name}")
        return paths

    def _files(self, part: str) -> Iterator[bytes]:
        for path in self._paths(part):
            data, checksums = path.read_bytes(), path.with_name(f".{path.name}.crc")
            if checksums.exists() and not _matches(data, checksums.read_bytes()):
                raise self.damaged(part)
            yield data


def _matches(data: bytes, checksums: bytes) -> bool:
    """Checks a file against Hadoop's `.crc` file, which has a CRC-32 for each chunk of it."""
    size = int.from_bytes(checksums[4:8], "big")
    if not (checksums.startswith(_CHECKSUM_MAGIC) and size):
        return False
    sums = [zlib.crc32(data[start : start + size]) for start in range(0, len(data), size)]
    return np.array(sums, ">u4").tobytes() == checksums[8:]


def list_of(saved: pa.ListScalar) -> np.ndarray:
    return saved.values.to_numpy(zero_copy_only=False, writable=True)


def vector_of(saved: pa.StructScalar) -> np.ndarray:
    """A saved vector, dense or sparse, as an array."""
    if saved["type"].as_py():
        return list_of(saved["values"])
    values = np.zeros(saved["size"].as_py())
    values[list_of(saved["indices"])] = list_of(saved["values"])
    return values


def dense_matrix_of(saved: pa.StructScalar) -> np.ndarray:
    """A saved matrix, dense or sparse, as an array."""
    shape = saved["numRows"].as_py(), saved["numCols"].as_py()
    values, by_rows = list_of(saved["values"]), saved["isTransposed"].as_py()
    if saved["type"].as_py():
        return values.reshape(shape, order="C" if by_rows else "F")
    parts = values, list_of(saved["rowIndices"]), list_of(saved["colPtrs"])
    matrix = (sparse.csr_matrix if by_rows else sparse.csc_matrix)(parts, shape)
    matrix.check_format()
    return matrix.toarray()


def matrix_of_lists(lists: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """A column of lists of one length, as a matrix."""
    lists = lists.combine_chunks() if isinstance(lists, pa.ChunkedArray) else lists
    return lists.flatten().to_numpy(zero_copy_only=False, writable=True).reshape(len(lists), -1)
