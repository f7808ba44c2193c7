"""Writes site/compatibility.md from the registry. A test checks that the page is current."""

import inspect
from pathlib import Path

from spark_dist.bridge.params import PYTHON_PARAMS
from spark_dist.bridge.registry import estimators

PAGE = Path(__file__).parent / "site" / "compatibility.md"
INTRODUCTION = """\
# Compatibility

<!-- Written by docs/compatibility.py. -->

Each estimator is a subclass of its `pyspark.ml` original, in the module of the same name under
`spark_dist`. *Honoured* Params do what they do in MLlib; a few exist only in newer Sparks. A Param
that is not listed [falls back](estimators.md#limits-and-fallback) to MLlib.
[Estimators](estimators.md#differences-from-mllib) has the differences in full.
"""


def page() -> str:
    lines = [INTRODUCTION, "| Estimator | Module | The model, beside MLlib's |", "|---|---|---|"]
    for name, cls in estimators().items():
        module = inspect.getmodulename(inspect.getfile(cls))
        lines.append(f"| [`{name}`](#{name.lower()}) | `{module}` | {cls.spec.difference} |")
    for name, cls in estimators().items():
        added = [param for param in PYTHON_PARAMS if hasattr(cls, param)]
        if "featuresCol" not in cls.spec.honoured and "inputCol" not in cls.spec.honoured:
            added.remove("featuresCols")
        rows = [(cls.spec.honoured, "honoured"), (added, "[added](estimators.md#added-params)")]
        rows += [([param], meaning) for param, meaning in cls.spec.reinterpreted.items()]
        lines += ["", f"## {name}", "", "| Params | Here |", "|---|---|"]
        lines += [f"| `{'`, `'.join(sorted(params))}` | {meaning} |" for params, meaning in rows]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
