"""Decision trees, forests and boosting, from one grower over histograms of all ranks' rows."""
