package spark_dist.metrics;

import java.util.Iterator;
import org.apache.spark.sql.catalyst.InternalRow;
import spark_dist.passes.BadValue;
import spark_dist.passes.Pass;

/** The sums of the weights and of the weighted log losses. */
public final class LogLoss extends Pass {
  private final double eps;

  public LogLoss(double eps) {
    this.eps = eps;
  }

  protected double[] summarize(Iterator<?> rows) {
    double total = 0, loss = 0;
    while (rows.hasNext()) {
      InternalRow row = (InternalRow) rows.next();
      double label = Fields.label(row), weight = Fields.weight(row);
      InternalRow vector = Fields.vector(row);
      if (label < 0 || label >= Fields.size(vector)) {
        throw new BadValue(Fields.LABEL, "a class of no probability");
      }
      double chance = Fields.notNaN(Fields.element(vector, (int) label), Fields.PREDICTED);
      total += weight;
      loss -= weight * Math.log(Math.min(Math.max(chance, eps), 1 - eps));
    }
    return new double[] {total, loss};
  }
}
