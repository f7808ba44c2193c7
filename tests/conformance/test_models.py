"""The fitted models score, are saved and are served."""

import pytest
from numpy.testing import assert_array_equal
from pyspark.ml import PipelineModel
from pyspark.sql import functions as F

from spark_dist import serving
from spark_dist.bridge.registry import estimators
from spark_dist.bridge.stock_type import stock_class
from tests.conformance.shared import one_for_each, other_forms, way_of_converting, way_of_scoring
from tests.support.cases import CASES, WITHOUT_FEATURES, ours, outputs
from tests.support.serving import assert_same_column, assert_serves_as_spark, records_of


@one_for_each(way_of_scoring)
def test_transform_is_lazy(frame, model):
    doomed = frame.where(F.raise_error("evaluated").isNull())
    with pytest.raises(Exception, match="evaluated"):
        doomed.count()
    assert model.transform(doomed).schema == model.transform(frame).schema


@one_for_each(way_of_scoring)
def test_transform_of_a_stream(spark, frame, model, tmp_path):
    frame.write.parquet(str(tmp_path / "in"))
    scored = model.transform(spark.readStream.schema(frame.schema).parquet(str(tmp_path / "in")))
    writer = scored.writeStream.option("checkpointLocation", str(tmp_path / "checkpoint"))
    writer.trigger(availableNow=True).start(str(tmp_path / "out"), "parquet").awaitTermination()
    streamed = spark.read.parquet(str(tmp_path / "out"))
    assert sorted(streamed.collect()) == sorted(model.transform(frame).collect())


@pytest.mark.usefixtures("uncompiled")
def test_a_saved_model_loads_as_ours_and_as_mllibs(name, frame, model, tmp_path):
    model.save(str(tmp_path / "model"))
    expected = sorted(model.transform(frame).collect())
    for cls in (estimators()[name].model_class, type(model)):
        loaded = cls.load(str(tmp_path / "model"))
        assert type(loaded) is type(model) and isinstance(loaded, cls) and loaded.uid == model.uid
        assert_array_equal(CASES[name].numbers(loaded), CASES[name].numbers(model))
        assert sorted(loaded.transform(frame).collect()) == expected


def test_serving_equals_transform(frame, model, tmp_path):
    assert_serves_as_spark(model, frame.where("id < 150"), tmp_path)


@one_for_each(way_of_converting)
def test_in_a_pipeline(name, model, tmp_path):
    PipelineModel([model]).save(str(tmp_path / "pipeline"))
    (loaded,) = PipelineModel.load(str(tmp_path / "pipeline")).stages
    assert type(loaded) is stock_class(type(model))
    assert_array_equal(CASES[name].numbers(loaded), CASES[name].numbers(model))


@one_for_each(way_of_converting, but=WITHOUT_FEATURES)
@pytest.mark.usefixtures("uncompiled")
def test_a_saved_pipeline_reads_arrays_and_plain_columns(name, frame, tmp_path):
    output = CASES[name].output
    for rows, params in other_forms(name, frame):
        model = ours(name, **params).fit(rows)
        scored = outputs(model, rows, output)
        PipelineModel([model]).write().overwrite().save(str(tmp_path / "pipeline"))
        loaded = PipelineModel.load(str(tmp_path / "pipeline"))
        assert_array_equal(outputs(loaded, rows, output), scored)
        served = serving.load(tmp_path / "pipeline").predict(records_of(rows))
        assert rows.columns + list(served.columns) == model.transform(rows).columns
        assert_same_column(served[output], scored, output)
