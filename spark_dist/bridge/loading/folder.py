"""A saved stage's folder, which the driver reads through Hadoop's file system."""

import base64
import json
import posixpath
import re

import pyarrow as pa
from py4j.java_gateway import JavaObject

from spark_dist.bridge.models import java
from spark_dist.errors import SparkDistError
from spark_dist.stages import Params, Tables
from spark_dist.stages.params import NEWEST_SPARK
from spark_dist.stages.saved import OLDEST_SPARK, open_parquet, saved_params, table_of

MLLIB = "org.apache.spark.ml."
# py4j holds several copies of what it sends, so MLlib loads a stage with a larger part.
MOST_BYTES, MOST_VALUES_IN_A_COLUMN = 32 << 20, 1 << 22
_TEXT, _PARQUET = r"part-[^.]*(\.txt)?", r"part-.*\.parquet"
_GLOB = re.compile(r"[*?\[\]{}\\]")


class NotCovered(SparkDistError):
    """Something that only MLlib's reader is sure to load as MLlib does."""


def read_metadata(hadoop_conf: JavaObject, path: str) -> str:
    """The one line of a stage's `metadata`."""
    (text,) = _read(hadoop_conf, path, "metadata", _TEXT)
    (line,) = text.splitlines()
    return line.decode()


def _read(hadoop_conf: JavaObject, path: str, part: str, names: str) -> list[bytes]:
    if not path or _GLOB.search(path):
        raise NotCovered("the path is empty, or a pattern")
    found = java.helper("Folders").read(hadoop_conf, posixpath.join(path, part), names, MOST_BYTES)
    if not found:
        raise NotCovered(f"its '{part}' part is empty, large, or has files of another kind")
    return list(map(base64.b64decode, found.split(" ")[:-1]))


class Folder(Tables):
    """The folder of a stage of MLlib's, whose tables are read as they are asked for.

    `text` is its metadata as it was saved, and `session` is the JVM's.
    """

    def __init__(self, session: JavaObject, hadoop_conf: JavaObject, path: str) -> None:
        self.session, self._conf, self.path = session, hadoop_conf, path
        self.text = read_metadata(hadoop_conf, path)
        super().__init__(metadata=json.loads(self.text))
        self.class_name, self.params = str(self.metadata["class"]), saved_params(self.metadata)
        if not self.class_name.startswith(MLLIB):
            raise NotCovered(f"{self.class_name} is not MLlib's")
        if not OLDEST_SPARK <= self.params.version <= java.version()[:2] <= NEWEST_SPARK:
            raise NotCovered("the release that saved it, or this one, may have another format")

    @classmethod
    def open(cls, session: JavaObject, path: str) -> "Folder":
        return cls(session, session.sessionState().newHadoopConf(), path)

    def part(self, path: str) -> "Folder":
        """The stage that is saved in a folder of this one."""
        return Folder(self.session, self._conf, posixpath.join(self.path, path))

    def stage(self, path: str) -> tuple[Params, Tables]:
        inner = self.part(path)
        return inner.params, inner

    def table(self, part: str = "data") -> pa.Table:
        if part not in self.tables:
            files = list(map(open_parquet, _read(self._conf, self.path, part, _PARQUET)))
            groups = [
                one.metadata.row_group(at) for one in files for at in range(one.num_row_groups)
            ]
            for at in range(files[0].metadata.num_columns):
                if sum(group.column(at).num_values for group in groups) > MOST_VALUES_IN_A_COLUMN:
                    raise NotCovered(f"its '{part}' part is large")
            self.tables[part] = table_of(files)
        return self.tables[part]

    def text_without(self, *params: str) -> str:
        """Its metadata without these Params."""
        kept = {
            key: {name: value for name, value in values.items() if name not in params}
            for key, values in self.metadata.items()
            if key in ("paramMap", "defaultParamMap") and isinstance(values, dict)
        }
        return json.dumps(self.metadata | kept)
