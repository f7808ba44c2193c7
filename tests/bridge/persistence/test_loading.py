"""That loading on the driver gives what MLlib's load gives, and runs no job."""

import json
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from py4j.java_gateway import JavaObject
from pyarrow import parquet
from pyspark import ml
from pyspark.ml import classification as C
from pyspark.ml import clustering, evaluation, tuning
from pyspark.ml import feature as F
from pyspark.ml import regression as R
from pyspark.ml.linalg import Vectors
from pyspark.ml.param import Params
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable

import spark_dist
from spark_dist import classification as ours
from spark_dist.bridge.compiling import fitted
from spark_dist.bridge.loading import folder
from spark_dist.stages import registry
from tests.bridge.models.test_after_the_fit import jobs_of
from tests.support.scoring import assert_compiles_as_mllib

WORDS = ["a", "é", "日本語", "\U0001f600", "a b", 'q"\\\n', ""]
IN, OUT = {"inputCol": "features"}, {"outputCol": "out"}
TERMS, SELECTED = {"inputCol": "terms", **OUT}, {"featuresCol": "features", **OUT}
STAGES = {
    "imputer": lambda: F.Imputer(inputCols=["x", "holes"], outputCols=["b", "a"]),
    "indexer": lambda: F.StringIndexer(inputCols=["word", "kind"], outputCols=["w", "k"]),
    "encoder": lambda: F.OneHotEncoder(inputCol="kind", dropLast=False),
    "buckets": lambda: (
        F.QuantileDiscretizer(inputCols=["x", "holes"], outputCols=["b", "a"])
        .setNumBuckets(3)
        .setHandleInvalid("keep")
    ),
    "sparse scaler": lambda: F.StandardScaler(**IN, **OUT),
    "sparse logistic": lambda: C.LogisticRegression(regParam=0.1, elasticNetParam=1.0, maxIter=4),
    "boosted classes": lambda: C.GBTClassifier(featuresCol="indexed", maxIter=2, maxDepth=3),
}
MORE_STAGES = {
    "min-max": lambda: F.MinMaxScaler(**IN, **OUT, min=-1.0),
    "max-abs": lambda: F.MaxAbsScaler(**IN, **OUT),
    "robust": lambda: F.RobustScaler(**IN, **OUT, withCentering=True),
    "vector indexer": lambda: F.VectorIndexer(**IN, **OUT, maxCategories=3),
    "counts": lambda: F.CountVectorizer(**TERMS),
    "idf": lambda: F.IDF(**IN, **OUT),
    "pca": lambda: F.PCA(**IN, **OUT, k=2),
    "word2vec": lambda: F.Word2Vec(**TERMS, vectorSize=3, minCount=1),
    "chi-square": lambda: F.ChiSqSelector(**SELECTED, numTopFeatures=2),
    "variance": lambda: F.VarianceThresholdSelector(**SELECTED),
    "univariate": lambda: (
        F.UnivariateFeatureSelector(**SELECTED)
        .setFeatureType("continuous")
        .setLabelType("categorical")
    ),
    "hashing": lambda: F.HashingTF(**TERMS, numFeatures=8),
    "stop words": lambda: F.StopWordsRemover(**TERMS, stopWords=["a", "é"]),
    "tokenizer": lambda: F.RegexTokenizer(inputCol="word", **OUT, pattern="\\s+|é"),
    "product": lambda: F.ElementwiseProduct(**IN, **OUT, scalingVec=Vectors.dense(range(12))),
    "slicer": lambda: F.VectorSlicer(**IN, **OUT, indices=[2, 0]),
    "sql": lambda: F.SQLTransformer(statement="SELECT *, x + 1 AS out\nFROM __THIS__"),
    "multinomial": lambda: C.LogisticRegression(labelCol="kind", maxIter=3, thresholds=[1, 2, 1]),
    "bounded": lambda: C.LogisticRegression(maxIter=2, upperBoundsOnIntercepts=Vectors.dense(1)),
    "svc": lambda: C.LinearSVC(maxIter=2),
    "bayes": lambda: C.NaiveBayes(),
    "gaussian bayes": lambda: C.NaiveBayes(modelType="gaussian"),
    "perceptron": lambda: C.MultilayerPerceptronClassifier(layers=[12, 2, 2], maxIter=2),
    "fm classes": lambda: C.FMClassifier(maxIter=2, factorSize=2),
    "tree classes": lambda: C.DecisionTreeClassifier(featuresCol="indexed", impurity="Entropy"),
    "forest classes": lambda: C.RandomForestClassifier(
        featuresCol="indexed", labelCol="kind", numTrees=11, leafCol="leaves", weightCol="y"
    ),
    "linear": lambda: R.LinearRegression(labelCol="y", loss="huber", maxIter=3),
    "glm": lambda: R.GeneralizedLinearRegression(labelCol="y", family="poisson", maxIter=2),
    "survival": lambda: R.AFTSurvivalRegression(labelCol="y", censorCol="label", maxIter=2),
    "fm": lambda: R.FMRegressor(maxIter=2, factorSize=2),
    "stump": lambda: R.DecisionTreeRegressor(maxDepth=0, varianceCol="variance"),
    "forest": lambda: R.RandomForestRegressor(featuresCol="indexed", labelCol="y", numTrees=3),
    "boosted": lambda: R.GBTRegressor(featuresCol="indexed", labelCol="y", maxIter=3),
    "k-means": lambda: clustering.KMeans(k=3, maxIter=2, distanceMeasure="cosine"),
    "mixture": lambda: clustering.GaussianMixture(maxIter=1),
}
_frames = {}


@pytest.fixture
def rows(spark):
    if (key := spark.sparkContext.applicationId) not in _frames:
        draws, records = np.random.default_rng(0), []
        for number in range(90):
            x, kind = float(draws.uniform()), float(number % 3)
            features = Vectors.dense(x, kind, 1 + draws.uniform(), *[0] * 9)
            terms = draws.choice(WORDS, 4).tolist()
            label, holes = float(x + (kind == 1) > 0.8), x if number % 4 else None
            records.append(
                (x, holes, kind, WORDS[number % 6], terms, features, label, x + 1 + kind)
            )
        names = ["x", "holes", "kind", "word", "terms", "features", "label", "y"]
        frame = spark.createDataFrame(records, names).coalesce(1).localCheckpoint()
        indexer = F.VectorIndexer(**IN, outputCol="indexed", maxCategories=3)
        _frames[key] = indexer.fit(frame).transform(frame).localCheckpoint()
    return _frames[key]


@contextmanager
def installed():
    spark_dist.install(summary=False)
    try:
        yield
    finally:
        spark_dist.uninstall()


def load_installed(spark, cls, path):
    """What `install` loads, and how many jobs that takes."""
    loaded = []
    with installed():
        jobs = jobs_of(spark, lambda: loaded.append(cls.load(str(path))))
    return loaded[0], jobs


def steady(text):
    """pyspark draws a new default `outputCol` at each load."""
    return re.sub(r"[0-9a-f]{12}__output", "", text)


def python_state(value):
    if isinstance(value, list):
        return list(map(python_state, value))
    if isinstance(value, dict):
        return {str(key): python_state(one) for key, one in value.items()}
    if not isinstance(value, Params):
        return type(value), steady(repr(list(value) if isinstance(value, JavaObject) else value))
    parts = ("stages", "bestModel", "subModels", "avgMetrics", "stdMetrics", "validationMetrics")
    return {
        "class": type(value),
        "uid": value.uid,
        "params": [(str(one), one.doc, sorted(vars(one))) for one in value.params],
        "set": python_state(value._paramMap),
        "defaults": python_state(value._defaultParamMap),
        "parts": python_state({name: vars(value)[name] for name in parts if name in vars(value)}),
    }


def files_in(path):
    """The contents of a saved folder, without its times, its files' names and its rows' order."""

    def parsed(text):
        return json.loads(steady(text)) | {"timestamp": 0}

    def plain(row):
        row = {k: parsed(v) if str(v).startswith('{"class"') else v for k, v in row.items()}
        return json.dumps(row, sort_keys=True)

    found = {}
    for file in path.rglob("part-*"):
        own = found.setdefault(file.parent.relative_to(path), [])
        if file.suffix == ".parquet":
            table = parquet.read_table(file)
            own += [str(table.schema.remove_metadata()), *map(plain, table.to_pylist())]
        else:
            own.append(plain(parsed(file.read_text())))
    return {part: sorted(set(own)) for part, own in found.items()}


def assert_same(found, expected, rows, tmp_path):
    assert python_state(found) == python_state(expected)
    resaved = []
    for name, model in (("found", found), ("expected", expected)):
        # The JVM's own writer, since pyspark's first sends it the Params.
        getattr(model, "_java_obj", model).write().save(str(tmp_path / name))
        resaved.append(files_in(tmp_path / name))
    assert resaved[0] == resaved[1] != {}
    found, expected = found.transform(rows), expected.transform(rows)
    assert steady(found.schema.json()) == steady(expected.schema.json())
    assert steady(repr(found.collect())) == steady(repr(expected.collect()))


def saved(model, tmp_path):
    model.save(str(tmp_path / "saved"))
    return tmp_path / "saved"


@pytest.mark.parametrize(
    "name", [*STAGES, *(pytest.param(name, marks=pytest.mark.slow) for name in MORE_STAGES)]
)
def test_a_stage(spark, rows, tmp_path, name):
    stage = (STAGES | MORE_STAGES)[name]()
    model = stage.fit(rows) if isinstance(stage, ml.Estimator) else stage
    path = saved(model, tmp_path)
    found, jobs = load_installed(spark, type(model), path)
    expected = type(model).load(str(path))
    assert jobs == 0
    if hasattr(expected, "toDebugString"):
        assert found.toDebugString == expected.toDebugString
        assert found.featureImportances == expected.featureImportances
        assert python_state(getattr(found, "trees", [])) == python_state(
            getattr(expected, "trees", [])
        )
    if (path / "data").exists() and registry.find(type(model).__name__):
        assert fitted._KNOWN in vars(found)
    assert_same(found, expected, rows, tmp_path)
    assert_compiles_as_mllib(found, rows)


@settings(max_examples=4, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    labels=st.lists(st.text(), min_size=2, unique=True),
    splits=st.lists(st.floats(allow_nan=False), min_size=3, unique=True).map(sorted),
    name=st.text(min_size=1),
)
def test_any_text_and_numbers(spark, tmp_path_factory, labels, splits, name):
    indexer = F.StringIndexerModel.from_labels(labels, name, "index")
    model = ml.PipelineModel([indexer, F.Bucketizer(splits=splits, inputCol=name)])
    path = saved(model, tmp_path_factory.mktemp("any"))
    found, jobs = load_installed(spark, ml.PipelineModel, path)
    assert jobs == 0 and found.stages[0].labels == labels
    assert found.stages[1].getSplits() == splits
    assert [stage.getInputCol() for stage in found.stages] == [name, name]


def small_pipeline():
    assembler = F.VectorAssembler(inputCols=["x", "kind"], outputCol="assembled")
    last = C.LogisticRegression(featuresCol="assembled", maxIter=2)
    return ml.Pipeline(stages=[ml.Pipeline(stages=[assembler]), last])


def test_a_nested_pipeline_until_uninstall(spark, rows, tmp_path):
    path = saved(small_pipeline().fit(rows), tmp_path / "a b%20é")
    found, jobs = load_installed(spark, ml.PipelineModel, f"file://{path}")
    expected = []
    assert jobs == 0 < jobs_of(spark, lambda: expected.append(ml.PipelineModel.load(str(path))))
    assert_same(found, expected[0], rows, tmp_path)


@pytest.mark.parametrize(
    ("tuner", "keeps"),
    [
        (tuning.TrainValidationSplit, False),
        pytest.param(tuning.TrainValidationSplit, True, marks=pytest.mark.slow),
        pytest.param(tuning.CrossValidator, True, marks=pytest.mark.slow),
    ],
)
def test_a_tuners_model(spark, rows, tmp_path, tuner, keeps):
    pipeline, evaluator = small_pipeline(), evaluation.BinaryClassificationEvaluator()
    last = pipeline.getStages()[-1]
    grid = [{last.regParam: 1.0, last.maxIter: 1}, {last.thresholds: [0.25, 0.75]}]
    parts = {"estimator": pipeline, "evaluator": evaluator, "estimatorParamMaps": grid}
    model = tuner(**parts, collectSubModels=keeps, seed=1).fit(rows)
    path = saved(model, tmp_path)
    found, jobs = load_installed(spark, type(model), path)
    assert jobs == 0 and (found.subModels is not None) == keeps
    assert_same(found, type(model).load(str(path)), rows, tmp_path)


class InPython(ml.Transformer, DefaultParamsReadable, DefaultParamsWritable):
    def _transform(self, dataset):
        return dataset


def test_a_pipeline_with_a_python_stage(spark, rows, tmp_path):
    path = saved(ml.PipelineModel([InPython(), STAGES["encoder"]().fit(rows)]), tmp_path)
    found, jobs = load_installed(spark, ml.PipelineModel, path)
    assert jobs == 0 and python_state(found) == python_state(ml.PipelineModel.load(str(path)))


def test_mllib_loads_only_the_stage_that_is_not_covered(spark, rows, tmp_path):
    other = R.IsotonicRegression(featuresCol="x", predictionCol="other").fit(rows)
    path = saved(ml.PipelineModel([STAGES["encoder"]().fit(rows), other]), tmp_path)
    found, jobs = load_installed(spark, ml.PipelineModel, path)
    assert 0 < jobs < jobs_of(spark, lambda: ml.PipelineModel.load(str(path)))
    assert_same(found, ml.PipelineModel.load(str(path)), rows, tmp_path)


@pytest.mark.parametrize("limit", ["MOST_BYTES", "MOST_VALUES_IN_A_COLUMN"])
def test_mllib_loads_a_large_stage(spark, rows, tmp_path, monkeypatch, limit):
    path = saved(model := STAGES["indexer"]().fit(rows), tmp_path)
    monkeypatch.setattr(folder, limit, 5)
    found, jobs = load_installed(spark, type(model), path)
    assert jobs > 0 and found.labelsArray == model.labelsArray


def test_our_additions_in_a_pipeline(spark, rows, tmp_path):
    arrays = rows.selectExpr("*", "array(x, kind) AS array")
    converting = ours.LogisticRegression(featuresCol="array", maxIter=2).fit(arrays)
    model = ml.PipelineModel([F.Binarizer(inputCol="x", **OUT), converting])
    path = saved(model, tmp_path)
    found, jobs = load_installed(spark, ml.PipelineModel, path)
    assert jobs == 0 and python_state(found) == python_state(ml.PipelineModel.load(str(path)))
    assert found.transform(arrays).collect() == model.transform(arrays).collect()


def test_our_own_classes_need_no_install(spark, rows, tmp_path):
    model = ours.LogisticRegression(featuresCols=["x", "kind"], maxIter=2).fit(rows)
    path, loaded = str(saved(model, tmp_path)), []
    assert jobs_of(spark, lambda: loaded.append(ours.LogisticRegressionModel.load(path))) == 0
    loaded.append(load_installed(spark, C.LogisticRegressionModel, path)[0])
    for found in loaded:
        assert found.getFeaturesCols() == ["x", "kind"] and fitted._KNOWN in vars(found)
        assert found.transform(rows).collect() == model.transform(rows).collect()


def _only_file(path: Path, part: str) -> Path:
    (file,) = (path / part).glob("part-*")
    return file


def _rewrite(path, old, new, *, checksum=False):
    file = _only_file(path, "metadata")
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))
    if not checksum:
        file.with_name(f".{file.name}.crc").unlink()


def _flip_a_label(path):
    file = _only_file(path, "data")
    assert b"a b" in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(b"a b", b"a c"))


DAMAGE = {
    "no folder": shutil.rmtree,
    "no data": lambda path: shutil.rmtree(path / "data"),
    "no data file": lambda path: _only_file(path, "data").unlink(),
    "changed data": _flip_a_label,
    "changed metadata": lambda path: _rewrite(path, '"word"', '"ward"', checksum=True),
    "unknown Param": lambda path: _rewrite(path, '"inputCols"', '"inputs"'),
    "invalid value": lambda path: _rewrite(path, '"error"', '"shrug"'),
    "another class": lambda path: _rewrite(path, "StringIndexerModel", "Tokenizer"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_gets_mllibs_error(spark, tmp_path, damage):
    labels = [["a b", "c"], ["d"]]
    model = F.StringIndexerModel.from_arrays_of_labels(labels, ["word", "kind"], ["w", "k"])
    DAMAGE[damage](path := saved(model, tmp_path))
    errors = []
    for load in (type(model).load, lambda path: load_installed(spark, type(model), path)):
        with pytest.raises(Exception) as error:
            load(str(path))
        java = getattr(error.value, "java_exception", None)
        errors.append((error.type, java.getClass().getName() if java else str(error.value)))
    assert errors[0] == errors[1]
