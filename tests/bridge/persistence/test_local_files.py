import os

import pytest
from py4j.protocol import Py4JJavaError

from spark_dist.bridge.persistence.storage import HadoopStorage, _path


def contents(root):
    return {
        str(path.relative_to(root)): (path.stat().st_mode, path.is_file() and path.read_bytes())
        for path in [root, *root.rglob("*")]
    }


@pytest.mark.parametrize(("umask", "mode"), [("022", 0o700), ("077", 0o700), ("002", 0o2770)])
def test_a_local_upload_is_what_hadoop_would_write(spark, tmp_path, umask, mode):
    tmp_path.chmod(mode)
    source = tmp_path / "source"
    (source / "data").mkdir(parents=True, mode=0o700)
    for size in (0, 1, 512, 513, 70_000):
        (source / "data" / f"part {size}%20").write_bytes(os.urandom(size))
    storage = HadoopStorage(spark, str(tmp_path))
    storage._conf.set("fs.permissions.umask-mode", umask)
    storage.upload(source, f"file://{tmp_path}/ours/a model")
    system = storage._system.newInstance(storage._conf)
    system.copyFromLocalFile(_path(f"file://{source}"), _path(f"{tmp_path}/hadoop/a model"))
    system.close()
    assert contents(tmp_path / "ours") == contents(tmp_path / "hadoop")


def test_hadoop_notices_a_damaged_file(spark, tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source" / "part-00000").write_text("whole")
    storage = HadoopStorage(spark, str(tmp_path))
    storage.upload(tmp_path / "source", f"{tmp_path}/copy")
    assert storage.read_line(f"{tmp_path}/copy") == "whole"
    (tmp_path / "copy" / "part-00000").write_text("whale")
    with pytest.raises(Py4JJavaError, match="Checksum"):
        storage.read_line(f"{tmp_path}/copy")
