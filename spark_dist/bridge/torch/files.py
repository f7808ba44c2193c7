"""Saves the PyTorch estimators and models without pickle. docs/site/torch.md has the format."""

import posixpath
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import NoReturn

from pyspark.ml.param import Params
from pyspark.ml.util import (
    DefaultParamsReader,
    DefaultParamsWriter,
    MLReadable,
    MLReader,
    MLWritable,
)
from pyspark.sql import SparkSession
from torch import nn

from spark_dist.algorithms.neural.architecture import Blueprint
from spark_dist.algorithms.neural.serialization import (
    FITTED_MODULE,
    ModuleEntry,
    blueprints_of,
    entries_digest,
    entry_of,
    parts_of,
)
from spark_dist.bridge.persistence.files import (
    VERSION_MARK,
    Writer,
    check_saved,
    context_for,
    require_part,
)
from spark_dist.errors import SettingError, SparkDistError

_TENSORS = "tensors"
_SCHEMA = "owner string, name string, part int, data binary"


@dataclass(frozen=True)
class Fitted:
    """What a model knows besides its module. `outputs` counts its classes, or is 1."""

    width: int
    outputs: int
    best_epoch: int
    training_loss: list[float]
    validation_loss: list[float]


@dataclass(frozen=True)
class NotSaved:
    """The value of a loaded Param whose function or module could not be saved or rebuilt."""

    description: str

    def __call__(self, *_: object) -> NoReturn:
        """Being callable, it is a valid value of the Param, and survives a copy of its stage."""
        raise SettingError(f"{self.description} was not saved")


class TorchWriter(Writer):
    """The writer of an estimator or a model: JSON metadata, and its tensors' bytes in Parquet."""

    def saveImpl(self, path: str) -> None:
        stage = self.instance
        plain, functions, blueprints, extras = {}, {}, {}, dict[str, object](VERSION_MARK)
        for param, value in stage._paramMap.items():
            if isinstance(value, nn.Module) and not _is_lazy(value):
                blueprints[param.name] = Blueprint.of(value)
            elif isinstance(value, NotSaved):
                functions[param.name] = value.description
            elif callable(value):
                functions[param.name] = getattr(value, "__qualname__", type(value).__name__)
            else:
                plain[param.name] = value
        if (module := vars(stage).get("_module")) is not None:
            blueprints[FITTED_MODULE] = (
                module if isinstance(module, Blueprint) else Blueprint.of(module)
            )
            extras["fitted"] = asdict(vars(stage)["_fitted"])
        if rows := list(parts_of(blueprints)):
            table = self.sparkSession.createDataFrame(rows, _SCHEMA).coalesce(1)
            table.write.parquet(posixpath.join(path, _TENSORS))
        extras["functions"] = functions
        extras["modules"] = {owner: entry_of(one) for owner, one in blueprints.items()}
        extras["sha256"] = entries_digest(extras["modules"])
        DefaultParamsWriter.saveMetadata(stage, path, context_for(self), extras, plain)


class TorchReader(MLReader):
    """The reader of what `TorchWriter` wrote."""

    def __init__(self, cls: type[Params]) -> None:
        super().__init__()
        self._class = cls

    def load(self, path: str) -> Params:
        require_part(self.sparkSession, path, "metadata")
        try:
            metadata = DefaultParamsReader.loadMetadata(path, context_for(self))
        except Exception as error:  # Spark's types differ between its versions and clients
            raise _damaged(path, "metadata") from error
        check_saved(metadata, path, self._class)
        if metadata.get("sha256") != entries_digest(metadata.get("modules")):
            raise _damaged(path, "metadata")
        stage = self._class()._resetUid(metadata["uid"])
        DefaultParamsReader.getAndSetParams(stage, metadata)  # type: ignore[type-var]
        values: dict[str, object] = {k: NotSaved(v) for k, v in metadata["functions"].items()}
        for owner, blueprint in _blueprints(self.sparkSession, path, metadata["modules"]).items():
            if owner == FITTED_MODULE:  # rebuilt at first use, so that `setModule` can come before
                vars(stage).update(_module=blueprint, _fitted=Fitted(**metadata["fitted"]))
                continue
            try:
                values[owner] = blueprint.rebuilt("")
            except SettingError:
                values[owner] = NotSaved("a module with code of its own")
        stage._paramMap.update({stage.getParam(name): value for name, value in values.items()})
        return stage


class SavedWithoutPickle(MLWritable, MLReadable):
    """A mixin that gives a stage this writer and reader."""

    def write(self) -> TorchWriter:
        assert isinstance(self, Params)
        return TorchWriter(self)

    @classmethod
    def read(cls) -> TorchReader:
        assert issubclass(cls, Params)
        return TorchReader(cls)


def _is_lazy(module: nn.Module) -> bool:
    return any(map(nn.parameter.is_lazy, module.state_dict(keep_vars=True).values()))


def _blueprints(
    spark: SparkSession, path: str, entries: Mapping[str, ModuleEntry]
) -> dict[str, Blueprint]:
    if not any(one["tensors"] for one in entries.values()):
        return blueprints_of(entries, [])
    require_part(spark, path, _TENSORS)
    try:
        table = spark.read.schema(_SCHEMA).parquet(posixpath.join(path, _TENSORS))
        return blueprints_of(entries, table.collect())
    except Exception as error:
        raise _damaged(path, _TENSORS) from error


def _damaged(path: str, part: str) -> SparkDistError:
    return SparkDistError(
        f"{path} is not a whole model: its '{part}' part is damaged or unreadable"
    )
