"""Feature stages that MLlib fitted and saved, served as Spark applies them."""

import itertools

import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml import feature as f
from pyspark.ml.linalg import Vectors

import spark_dist
from spark_dist import serving
from spark_dist.algorithms.features.text import java_case
from spark_dist.errors import DataError, UnsupportedError
from tests.bridge.pipeline import test_stages as stages
from tests.bridge.pipeline import test_stored_values as stored
from tests.bridge.pipeline.test_stages import one
from tests.support.pipelines import messy
from tests.support.serving import (
    assert_same_frame,
    assert_serves_as_spark,
    records_of,
    saved,
    table_of,
)

TEXTS = [
    "The quick  brown fox, and THE dog.",
    "",
    " ",
    "  leading and trailing  ",
    "tab\tnew\nline\r\nform\x0cfeed\x1cno\u00a0break\u2003em",
    "İstanbul ΟΔΟΣ Straße naïve 日本語 \U0001f600 a\U0001f600",
    "ΟΔΟΣ-Α ΟΔΟΣ_Α ΟΔΟΣ.Α ΟΔΟΣ:Α ΟΔΟΣ1Α Α1Σ Α-Σ Σ ΑΣ'Α Α:Σ ΟΔΟΣ- ΑΣ\u0301 ΑΣ日Α",  # noqa: RUF001
    "x-ray 3.14, it's_o'clock",
]


@pytest.mark.slow
@pytest.mark.parametrize("make", ["strings", "numbers", "vectors", "text", "dropped_rows"])
def test_stages_on_other_rows_than_the_fits(spark, make, tmp_path):
    fitted_on = messy(spark, count=240 if make != "dropped_rows" else 60)
    model = Pipeline(stages=getattr(stages, make)()).fit(fitted_on)
    if make == "dropped_rows":  # its first stage fails on a null, if its output is read
        model = PipelineModel(model.stages[1:])
    frame = messy(spark) if make in ("strings", "vectors") else messy(spark, seed=1)
    replaced = ["holes", "count"] if make == "numbers" else []
    assert_serves_as_spark(model, frame, tmp_path, replaced, table_of(frame, tmp_path), 12)


def test_the_types_of_our_fit_decide_an_imputed_value(spark, tmp_path):
    frame = messy(spark).select("id", "count", "small", "price")
    imputer = stages.several(f.Imputer, ["count", "small", "price"], "filled")
    model = spark_dist.Pipeline(stages=[imputer, one(f.StringIndexer, "id", "i")]).fit(frame)
    assert_serves_as_spark(model, frame, tmp_path)  # as dicts, which have no types


def test_declared_types_decide_for_mllibs_imputer(spark, tmp_path):
    frame = messy(spark).select("id", "count", "small", "price")
    model = stages.several(f.Imputer, ["count", "small", "price"], "filled").fit(frame)
    predictor = serving.load(saved(model, tmp_path), column_types=dict(frame.dtypes))
    found, expected = predictor.predict(records_of(frame)), records_of(model.transform(frame))
    assert_same_frame(found, expected, range(len(expected)), model.getOutputCols())


def test_a_scaler_that_was_fitted_on_nan_keeps_absent_zeros(spark, tmp_path):
    rows = [(0, None, 1.0), (1, 0.0, 0.0), (2, 0.0, 2.0), (3, 1.0, 0.0)]
    frame = spark.createDataFrame(rows, "id long, a double, b double")
    assembler = f.VectorAssembler(inputCols=["a", *"bbbbb"], outputCol="v", handleInvalid="keep")
    model = Pipeline(stages=[assembler, one(f.StandardScaler, "v", "scaled")]).fit(frame)
    assert_serves_as_spark(model, frame, tmp_path, single_rows=5)


@pytest.mark.slow
def test_rows_are_sparse_or_dense_as_in_spark(spark, tmp_path):
    frame = stored.mostly_zero(spark)
    indexed = ["no zero", "no zero std", "hot"]
    ours = [own for own in stored.stages_of_sparse_rows() if not isinstance(own, f.VectorIndexer)]
    ours += [one(f.VectorIndexer, name, f"{name} index", handleInvalid="keep") for name in indexed]
    model = PipelineModel(spark_dist.Pipeline(stages=ours).fit(frame).stages)
    others = frame.withColumn("constant", frame["id"] % 2 * 5.0)  # 0 is unseen
    assert_serves_as_spark(model, others, tmp_path, single_rows=30)


def test_a_final_sigma_is_javas(spark):
    letters = "Σa1-.,:' \u0301\u00ad\u200d日$"
    texts = ["".join(one) for one in itertools.product(letters, repeat=4) if "Σ" in one]
    whole = spark._jvm.org.apache.commons.lang3.StringUtils.lowerCase("\n".join(texts))
    assert list(map(java_case.lower, texts)) == whole.split("\n")


def test_tokenizers_and_stop_words(spark, tmp_path):
    frame = spark.createDataFrame(list(enumerate(TEXTS)), "id long, text string")
    model = PipelineModel(
        [
            one(f.Tokenizer, "text", "plain"),
            one(f.RegexTokenizer, "text", "spaces"),
            one(f.RegexTokenizer, "text", "all", pattern=r"[\p{Punct}\s]", minTokenLength=0),
            one(f.RegexTokenizer, "text", "long", pattern=" ", minTokenLength=2, toLowercase=False),
            one(f.RegexTokenizer, "text", "words", pattern=r"(\w+)('\w+)?", gaps=False),
            one(f.StopWordsRemover, "long", "kept", locale="en_US"),
            f.StopWordsRemover(
                inputCols=["plain", "long"],
                outputCols=["a", "b"],
                stopWords=["The", "", "fox,"],
                caseSensitive=True,
            ),
            one(f.HashingTF, "kept", "hashed", numFeatures=1 << 13),
        ]
    )
    predictor = assert_serves_as_spark(model, frame, tmp_path, single_rows=len(TEXTS) + 1)
    with pytest.raises(DataError, match="Tokenizer: column 'text' holds a null"):
        predictor.predict([{"text": None}])


def test_a_vector_indexer_passes_over_the_zeros_that_spark_leaves_out(spark, tmp_path):
    def frame(*rows):
        named = [(at, first, Vectors.dense(rest)) for at, (first, *rest) in enumerate(rows)]
        return spark.createDataFrame(named, ["id", "first", "rest"])

    assembler = f.VectorAssembler(inputCols=["first", "rest"], outputCol="v")
    indexer = one(f.VectorIndexer, "v", "indexed", maxCategories=2, handleInvalid="keep")
    model = Pipeline(stages=[assembler, indexer]).fit(frame([1.0, *[0.0] * 5], [2.0, *[1.0] * 5]))
    others = frame([0.0] * 6, [0.0, *[1.0] * 5], [0.0, 1.0, *[0.0] * 4], [2.0, *[0.0] * 5])
    assert_serves_as_spark(model, others, tmp_path, single_rows=5)


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        (lambda: one(f.DCT, "a", "b"), "DCT in .*0_"),
        (lambda: one(f.RegexTokenizer, "a", "b", pattern=r"\p{L}+"), r"RegexTokenizer .*p\{L\}"),
        (lambda: one(f.StopWordsRemover, "a", "b", locale="tr"), "StopWordsRemover .* tr"),
        (lambda: one(f.IndexToString, "a", "b"), "IndexToString .* no labels"),
    ],
)
def test_what_cannot_run_is_refused_by_name(spark, stage, message, tmp_path):
    with pytest.raises(UnsupportedError, match=message):
        serving.load(saved(PipelineModel([stage()]), tmp_path))
