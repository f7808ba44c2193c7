"""A Spark Connect client whose scratch folder and saved model are under the URL it is given."""

import sys

from numpy.testing import assert_allclose
from pyspark.ml.linalg import Vectors
from pyspark.sql import SparkSession

from spark_dist import serving
from spark_dist.classification import LogisticRegression

folder = sys.argv[1]
spark = SparkSession.builder.remote("sc://127.0.0.1").getOrCreate()
spark.conf.set("spark.dist.scratchDir", f"{folder}/scratch")
spark.conf.set("spark.dist.packer", "arrow")  # or the model would need no scratch folder
spark.conf.set("spark.dist.fallback", "error")
rows = [{"features": Vectors.dense(i % 7, i % 3), "label": float(i % 2)} for i in range(30)]
frame = spark.createDataFrame(rows)
model = LogisticRegression().fit(frame)
for _ in range(2):
    model.write().overwrite().save(f"{folder}/model")
loaded = type(model).load(f"{folder}/model")
assert loaded.coefficients == model.coefficients
expected = [row.probability for row in loaded.transform(frame).collect()]
found = serving.load(f"{folder}/model").predict(rows)["probability"]
assert_allclose(list(found), expected, rtol=0, atol=1e-9)
spark.stop()
