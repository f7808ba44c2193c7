"""Scores a frame's rows with a PyTorch module, in batches, on the executors."""

import contextlib
import copy
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from pyspark import TaskContext
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_dist.algorithms.neural import modules
from spark_dist.algorithms.outputs import Decision
from spark_dist.bridge.scoring.batches import batch_matrix, feature_struct
from spark_dist.cluster.data.checks import Columns, check_values
from spark_dist.engines import DEVICE_KINDS, Device, HostBlock
from spark_dist.engines.matrix import HostMatrix

_NUMBERS = T.ArrayType(T.DoubleType())
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Scorer:
    """The function of a pandas UDF. A classifier has a `decision`."""

    module: torch.nn.Module
    features: str | tuple[str, ...]
    width: int
    decision: Decision | None
    batch_size: int
    device: str

    def column(self, frame: DataFrame) -> Column:
        """A struct of `prediction` and, for a classifier, `rawPrediction` and `probability`."""
        fields = [T.StructField("prediction", T.DoubleType())]
        if self.decision:
            fields += [T.StructField(name, _NUMBERS) for name in ("rawPrediction", "probability")]

        columns = Columns(self.features)

        def score(batches: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
            module, device = self._placed()
            for batch in batches:
                rows = batch_matrix(batch, self.width, columns).astype(np.float32)
                check_values(HostBlock(rows), columns)
                try:
                    scores = self._scores(module, rows, device)
                except torch.cuda.OutOfMemoryError:
                    module, device = self.module, _CPU
                    scores = self._scores(module, rows, device)
                yield scores

        inputs = feature_struct(frame, self.features)
        return F.pandas_udf(score, T.StructType(fields))(inputs)  # type: ignore[call-overload]

    def _placed(self) -> tuple[torch.nn.Module, torch.device]:
        """The module on the device that Spark gave this task, if that works, or else on the CPU."""
        self.module.eval()
        handed = context.resources() if (context := TaskContext.get()) else {}
        for kind in DEVICE_KINDS:
            if kind in handed and self.device in ("auto", kind):
                with contextlib.suppress(RuntimeError):  # it is missing, does not start, or is full
                    device = Device(kind, handed[kind].addresses[0]).torch_device()
                    return copy.deepcopy(self.module).to(device), device
        return self.module, _CPU

    def _scores(
        self, module: torch.nn.Module, rows: HostMatrix, device: torch.device
    ) -> pd.DataFrame:
        found = modules.predict(module, rows, bool(self.decision), self.batch_size, device)
        if not self.decision:
            return pd.DataFrame({"prediction": found.prediction})
        return pd.DataFrame(
            {
                "prediction": self.decision.classes(found),
                "rawPrediction": list(found.raw),
                "probability": list(found.probability),
            }
        )
