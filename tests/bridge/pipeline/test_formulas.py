"""`RFormula` and `Interaction`, against MLlib's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pyspark.errors import IllegalArgumentException
from pyspark.ml import Pipeline, PipelineModel, evaluation, tuning
from pyspark.ml import feature as f
from pyspark.ml.regression import GeneralizedLinearRegression, LinearRegression

import spark_dist
from spark_dist import feature, serving
from spark_dist.bridge.compiling.fitted import noted_fitted
from spark_dist.bridge.loading.readers import DriverReader
from spark_dist.bridge.pipeline.segment import plan_segment
from spark_dist.errors import DataError, FallbackWarning
from spark_dist.tuning import TrainValidationSplit
from tests.support.pipelines import assert_same_values, counted, messy, values_in_ranks, values_of
from tests.support.scoring import assert_compiles_as_mllib, assert_same_rows, by_mllib
from tests.support.serving import assert_serves_as_spark, records_of, saved

ABSENT = -77.0


def formulas():
    """Their outputs differ, so that one pipeline can hold them all."""
    keeps, skips = {"handleInvalid": "keep"}, {"handleInvalid": "skip"}
    cases = [
        ("kind ~ word + x:blank + holes + vector", keeps),
        ("count ~ kind * word + flag - 1", keeps | {"stringIndexerOrderType": "alphabetDesc"}),
        ("count ~ (kind + x + weight)^2", keeps | {"forceIndexLabel": True}),
        ("flag ~ 0 + x:kind", {"stringIndexerOrderType": "frequencyAsc"}),
        ("kind ~ blank:weight + word + small + price", skips),
    ]
    return [
        f.RFormula(formula=text, featuresCol=f"f{at}", labelCol=f"l{at}", **params)
        for at, (text, params) in enumerate(cases)
    ]


def interactions():
    """Of nominal, binary and numeric features, alone and in vectors."""
    crossed = {
        "k:x": ["k", "x"],
        "hot:two": ["hot", "two", "above"],
        "mixed:count": ["mixed", "id", "bucket"],
        "indexed:one": ["indexed", "only"],
        "alone": ["mixed"],
    }
    return [
        f.StringIndexer(inputCols=["kind", "label", "constant"], outputCols=["k", "two", "only"]),
        f.OneHotEncoder(inputCol="k", outputCol="hot"),
        f.Binarizer(inputCol="x", outputCol="above"),
        f.Bucketizer(inputCol="x", outputCol="bucket", splits=[-np.inf, 0, np.inf]),
        f.VectorAssembler(inputCols=["x", "k", "hot", "two", "above"], outputCol="mixed"),
        f.VectorAssembler(inputCols=["label", "k", "weight"], outputCol="plain"),
        f.VectorIndexer(inputCol="plain", outputCol="indexed", maxCategories=3),
        *(f.Interaction(inputCols=names, outputCol=name) for name, names in crossed.items()),
    ]


def jobs_of(spark, action):
    """What the action gives, and the number of Spark jobs that it ran."""
    scheduler = spark.sparkContext._jsc.sc().dagScheduler()
    before, found = scheduler.numTotalJobs(), action()
    return found, scheduler.numTotalJobs() - before


@pytest.fixture(scope="module")
def by_stock():
    return {}


@pytest.fixture
def stock(spark, by_stock):
    """MLlib's own fit of the `formulas`."""
    if spark not in by_stock:
        by_stock[spark] = Pipeline(stages=formulas()).fit(messy(spark))
    return by_stock[spark]


@pytest.mark.slow
def test_fused_formulas_are_mllibs(spark, stock, tmp_path):
    frame, names = messy(spark), [f"{side}{at}" for at in range(5) for side in "fl"]
    expected = by_mllib(stock, frame)
    in_ranks = values_in_ranks(formulas(), frame, names, ABSENT)
    assert_same_values(in_ranks, values_of(expected, names, ABSENT))
    model = spark_dist.Pipeline(stages=formulas()).fit(frame)
    assert [stage.place for stage in model.fitReport.stages] == ["ranks"] * 5
    assert {type(stage) for stage in model.stages} == {f.RFormulaModel}
    assert_same_rows(by_mllib(model, frame), expected)
    assert_compiles_as_mllib(model, frame, wholly=True)
    predictor = assert_serves_as_spark(model, frame, tmp_path)
    without_label = [{**row, "flag": True} for row in records_of(frame.drop("count"))]
    assert {"l1", "l2"}.isdisjoint(predictor.predict(without_label).columns)


@pytest.mark.slow
def test_mllibs_own_model_is_compiled_with_or_without_its_label(spark, stock):
    assert_compiles_as_mllib(stock, messy(spark), wholly=True)
    no_label = messy(spark).drop("count")
    scored = assert_compiles_as_mllib(PipelineModel(stock.stages[1:3]), no_label, wholly=True)
    assert scored.columns[-2:] == ["f1", "f2"]
    has_label = messy(spark).selectExpr("*", "7 AS l3")
    assert_compiles_as_mllib(stock.stages[3], has_label, wholly=True)


@pytest.mark.slow
def test_either_side_loads_what_the_other_saved(spark, stock, tmp_path):
    frame = messy(spark)
    ours = spark_dist.Pipeline(stages=formulas()[:2]).fit(frame)
    path, jobs = jobs_of(spark, lambda: saved(ours, tmp_path))
    assert jobs == 0
    by_its_reader = f.RFormulaModel.load(str(next(path.glob("stages/0_*"))))
    expected = by_mllib(stock.stages[0], frame)
    assert_same_rows(by_mllib(by_its_reader, frame), expected)
    path = saved(stock.stages[0], tmp_path)
    loaded, jobs = jobs_of(spark, lambda: DriverReader(f.RFormulaModel).load(str(path)))
    assert jobs == 0 and noted_fitted(loaded) and str(loaded) == str(stock.stages[0])
    assert_same_rows(by_mllib(loaded, frame), expected)
    served = serving.load(path).predict(records_of(frame))
    assert served["l0"].tolist() == values_of(expected, ["l0"])["l0"]


@pytest.mark.slow
def test_a_lone_formula_takes_one_job(spark, stock):
    frame = messy(spark)
    for at in (1, 2, 4):
        estimator = formulas()[at]
        ours = estimator._copyValues(feature.RFormula()._resetUid(estimator.uid))
        model, jobs = jobs_of(spark, lambda ours=ours: ours.fit(frame))
        assert (jobs, model.fitReport.route) == (1, "one-pass") and type(model) is f.RFormulaModel
        assert model.extractParamMap() == estimator.extractParamMap()
        assert_same_rows(by_mllib(model, frame), by_mllib(stock.stages[at], frame))
    numeric, jobs = jobs_of(spark, lambda: feature.RFormula(formula="label ~ x").fit(frame))
    assert jobs == 0 and numeric.transform(frame).columns == [*frame.columns, "features"]
    with_vector = feature.RFormula(formula=formulas()[0].getFormula(), handleInvalid="keep")
    found = by_mllib(with_vector.setFeaturesCol("f0").setLabelCol("l0").fit(frame), frame)
    assert_same_rows(found, by_mllib(stock.stages[0], frame))


def test_a_row_skipped_for_its_vector_counts_for_the_levels_but_not_the_label(spark):
    frame = messy(spark).selectExpr(
        "id", "IF(id % 3 = 1, NULL, vector) AS early", "string(id % 3) kind", "string(id % 6) word"
    )
    params = {"formula": "word ~ early + kind", "handleInvalid": "skip"}
    found, expected = (c(**params).fit(frame) for c in (feature.RFormula, f.RFormula))
    assert found.fitReport.route == "one-pass"
    assert_same_rows(by_mllib(found, frame), by_mllib(expected, frame))


def test_a_dot_stands_for_the_columns_so_far(spark):
    frame = messy(spark).select("id", "kind", "terms", "x", "label")
    stages = [
        f.StringIndexer(inputCol="kind", outputCol="k"),
        f.Tokenizer(inputCol="kind", outputCol="words"),
        f.DCT(inputCol="pair", outputCol="waves"),
        f.RFormula(formula="label ~ . - id - pair"),
        LinearRegression(regParam=0.1),
    ]
    frame = f.VectorAssembler(inputCols=["id", "x"], outputCol="pair").transform(frame)
    found, expected = (c(stages=stages).fit(frame) for c in (spark_dist.Pipeline, Pipeline))
    assert [one.place for one in found.fitReport.stages] == [
        "ranks",
        "scan",
        "scan",
        *["ranks"] * 2,
    ]
    assert str(found.stages[3]) == str(expected.stages[3])
    assert_allclose(found.stages[4].coefficients, expected.stages[4].coefficients, atol=1e-8)


def test_interactions_are_mllibs(spark, tmp_path):
    frame, stages = messy(spark), interactions()
    stock, names = Pipeline(stages=stages).fit(frame), [one.getOutputCol() for one in stages[-5:]]
    expected = assert_compiles_as_mllib(stock, frame, wholly=True)
    found = values_in_ranks(stages, frame, names, ABSENT)
    assert_same_values(found, values_of(expected, names, ABSENT))
    assert_serves_as_spark(spark_dist.Pipeline(stages=stages).fit(frame), frame, tmp_path)
    # Now the metadata is the frame's own.
    described = by_mllib(PipelineModel(stock.stages[:-5]), frame)
    read = {"id", *(name for one in stages[-5:] for name in one.getInputCols())}
    described = described.select(*sorted(read)).localCheckpoint()
    assert_compiles_as_mllib(PipelineModel(stages[-5:]), described, wholly=True)
    scaler = f.MaxAbsScaler(inputCol="alone", outputCol="scaled")
    assert_same_values(values_in_ranks([*stages[-5:], scaler], described, names, ABSENT), found)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("label ~ word", "RFormula: column 'word' holds a null"),
        ("label ~ x:count", "RFormula: column 'count' holds a null"),
        ("label ~ same", "column 'stridx_same_.*' must have at least two distinct values"),
    ],
)
def test_a_bad_value_is_named(spark, formula, words):
    frame = messy(spark).selectExpr("*", "'a' AS same")
    with pytest.raises(DataError, match=words):
        spark_dist.Pipeline(stages=[f.RFormula(formula=formula), LinearRegression()]).fit(frame)


def test_mllib_gets_what_it_would_refuse(spark):
    frame = messy(spark)
    for stage in (
        f.RFormula(formula="x ~ nowhere"),
        f.RFormula(formula="x ~ terms"),
        f.RFormula(formula="x ~ x:vector"),
        f.RFormula(formula="x ~ x:flag"),
        f.RFormula(formula="x ~ 1"),
        f.RFormula(formula="kind ~ x"),
        f.RFormula(formula="x ~ id", forceIndexLabel=True),
        f.RFormula(formula="x ~ id", labelCol="word"),
        f.RFormula(formula="x ~ id", featuresCol="vector"),
    ):
        assert not plan_segment([stage], frame).stages, stage.extractParamMap()
    spark.conf.set("spark.dist.fallback", "warn")
    with pytest.warns(FallbackWarning), pytest.raises(IllegalArgumentException, match="not parse"):
        feature.RFormula(formula="x ~ log(id)").fit(frame)


def test_a_grid_of_formulas_shares_one_load(spark):
    frame = messy(spark).selectExpr("kind", "word", "x", "weight", "floor(exp(x)) AS y")
    rows, read = counted(frame)
    formula, last = f.RFormula(handleInvalid="skip"), GeneralizedLinearRegression(family="poisson")
    grid = tuning.ParamGridBuilder().addGrid(formula.formula, ["y ~ word + weight", "y ~ kind * x"])
    params = {
        "estimatorParamMaps": grid.addGrid(last.regParam, [0.5]).build(),
        "evaluator": evaluation.RegressionEvaluator(),
        "seed": 3,
    }
    ours, mllibs = (c(stages=[formula, last]) for c in (spark_dist.Pipeline, Pipeline))
    found = TrainValidationSplit(estimator=ours, **params).fit(rows)
    expected = tuning.TrainValidationSplit(estimator=mllibs, **params).fit(frame)
    assert read.value == 240
    assert_allclose(found.validationMetrics, expected.validationMetrics, rtol=1e-6)
    best = found.bestModel.stages, expected.bestModel.stages
    assert best[0][0].getFormula() == best[1][0].getFormula() == "y ~ kind * x"
    assert_allclose(best[0][1].coefficients, best[1][1].coefficients, atol=1e-6)
