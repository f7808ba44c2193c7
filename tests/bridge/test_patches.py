"""Importing spark_dist changes in pyspark and XGBoost just what `bridge/patches.py` lists."""

import re
import subprocess
import sys

from spark_dist.bridge import patches
from tests.support.programs import ROOT

PROGRAM = """
import importlib, pathlib, sys, types
import pyspark.ml, xgboost.spark

def attributes():
    found = {}
    for name, module in list(sys.modules.items()):
        if name.startswith(("pyspark", "py4j", "xgboost")):
            classes = [one for one in vars(module).values() if isinstance(one, type)]
            for owner in (module, *(one for one in classes if one.__module__ == name)):
                members = vars(owner).items()
                found[owner] = {k: v for k, v in members if not isinstance(v, types.ModuleType)}
    return found

before, finders = attributes(), list(sys.meta_path)
for file in pathlib.Path("spark_dist").glob("[a-z]*.py"):
    importlib.import_module(f"spark_dist.{file.stem}")
after, absent = attributes(), object()
assert not [one for one in sys.meta_path if "spark_dist" in repr(one) and one not in finders]
for owner, old in before.items():
    for name in (old.keys() | after[owner].keys()) - {"__slotnames__", "__annotations__"}:
        if old.get(name, absent) is not after[owner].get(name, absent):
            print(f"{owner.__name__}.{name}")
"""


def test_importing_changes_only_what_is_listed():
    changed = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=ROOT, text=True).split()
    listed = re.findall(r"^- `([\w.]+)`:", patches.__doc__, re.MULTILINE)
    manual = (ROOT / "docs" / "site" / "unchanged.md").read_text()
    assert sorted(changed) == sorted(listed)
    table = manual.partition("| Method | Why |")[2].partition("\n\n")[0]
    assert re.findall(r"^\| `([\w.]+)` \|", table, re.MULTILINE) == listed
