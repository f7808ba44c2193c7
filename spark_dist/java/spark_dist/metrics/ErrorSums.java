package spark_dist.metrics;

import java.util.Iterator;
import org.apache.spark.sql.catalyst.InternalRow;
import spark_dist.passes.Pass;

/** A regression's moments and sums of errors, in the order of `_Errors.from_flat`. */
public final class ErrorSums extends Pass {
  protected double[] summarize(Iterator<?> rows) {
    double count = 0, total = 0, squaredWeight = 0, absolute = 0, squared = 0;
    double predictedMean = 0, labelMean = 0, predictedScatter = 0, labelScatter = 0;
    while (rows.hasNext()) {
      InternalRow row = (InternalRow) rows.next();
      double label = Fields.number(row, Fields.LABEL);
      double predicted = Fields.number(row, Fields.PREDICTED), weight = Fields.weight(row);
      if (weight == 0) continue;
      // Welford's update, which a large offset does not spoil.
      double share = weight / (total + weight), miss = Math.abs(predicted - label);
      double predictedStep = predicted - predictedMean, labelStep = label - labelMean;
      predictedMean += share * predictedStep;
      labelMean += share * labelStep;
      predictedScatter += total * share * predictedStep * predictedStep;
      labelScatter += total * share * labelStep * labelStep;
      count++;
      total += weight;
      squaredWeight += weight * weight;
      absolute += weight * miss;
      squared += weight * miss * miss;
    }
    return new double[] {
      count, total, squaredWeight,
      predictedMean, labelMean, predictedScatter, labelScatter,
      absolute, squared
    };
  }
}
