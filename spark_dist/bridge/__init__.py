"""The contract with pyspark.ml: Params, real MLlib models, summaries, saving and loading."""
