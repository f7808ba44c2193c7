"""The choice among the implementations of inference."""

from collections.abc import Callable
from functools import partial

import numpy as np

from spark_dist.algorithms.lda.compiled_inference import CompiledInference
from spark_dist.algorithms.lda.inference import Inference
from spark_dist.engines import Engine, create_engine

MakeInference = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], Inference]
"""`Inference`, or a faster kind with its engine bound."""


def inference_on(engine: Engine) -> MakeInference:
    """The fastest for the engine."""
    return partial(CompiledInference if engine.name == "numpy" else Inference, engine=engine)


def host_inference() -> MakeInference:
    """As `inference_on`, for the calling thread alone."""
    return inference_on(create_engine("numpy"))
