"""A stage's Params as MLlib's `transform` would find them in the JVM."""

import json
import math
from dataclasses import replace

from py4j.java_gateway import JavaObject
from pyspark.ml.wrapper import JavaParams

from spark_dist.bridge.params import PYTHON_PARAMS
from spark_dist.stages import Params


def synchronized(stage: JavaParams, own: Params, planner: JavaObject) -> Params:
    """Adds to its `own` Params any that were set on its JVM object.

    pyspark sends every Param before each `transform`, with several calls for each. This takes one
    call where the JVM has them already.
    """
    held = json.loads(planner.params(stage._java_obj))
    # Only those in force: a loaded stage's default `outputCol` is never the JVM's.
    defaults = {p: value for p, value in stage._defaultParamMap.items() if p not in stage._paramMap}
    sides = (stage._paramMap, held["set"]), (defaults, held["defaults"])
    if not all(
        param.name in PYTHON_PARAMS or _is_same(value, values.get(param.name))
        for given, values in sides
        for param, value in given.items()
    ):
        stage._transfer_params_to_java()
        held = json.loads(planner.params(stage._java_obj))
    values = {**own.values, **held["defaults"], **held["set"]}
    return replace(own, values=values, defaulted=frozenset(held["defaults"].keys() - held["set"]))


def _is_same(value: object, held: object) -> bool:
    if isinstance(value, list | tuple):
        return (
            isinstance(held, list) and len(value) == len(held) and all(map(_is_same, value, held))
        )
    if isinstance(value, float) and not math.isfinite(value):  # MLlib's JSON has it as text
        return isinstance(held, str) and repr(float(held)) == repr(float(value))
    return isinstance(value, str | int | float) and value == held
