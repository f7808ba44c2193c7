"""MLlib's `Word2VecModel` in the JVM."""

import numpy as np
from py4j.java_gateway import JavaObject

from spark_dist.algorithms.word2vec.model import Word2VecModel
from spark_dist.bridge.models import java

# py4j holds several copies of what it sends.
_VALUES_PER_CALL = 1 << 22


def java_floats(vectors: np.ndarray) -> JavaObject:
    helper, values = java.helper("Features"), vectors.ravel()
    floats = helper.floats(len(values))
    for at in range(0, len(values), _VALUES_PER_CALL):
        helper.fill(floats, at, values[at : at + _VALUES_PER_CALL].astype("<f4").tobytes())
    return floats


def java_model(uid: str, result: Word2VecModel) -> JavaObject:
    helper, floats, spark = (
        java.helper("Features"),
        java_floats(result.vectors),
        java.spark_package(),
    )
    old = spark.mllib.feature.Word2VecModel(helper.positions(java.strings(result.words)), floats)
    return spark.ml.feature.Word2VecModel(uid, old)
