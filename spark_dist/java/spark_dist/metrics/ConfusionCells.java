package spark_dist.metrics;

import java.util.HashMap;
import java.util.Iterator;
import org.apache.spark.sql.catalyst.InternalRow;
import spark_dist.passes.Pass;

/** A label, a prediction and their total weight, for each such pair that occurs. */
public final class ConfusionCells extends Pass {
  protected double[] summarize(Iterator<?> rows) {
    HashMap<Object, Object> cells = new HashMap<Object, Object>();
    Cell sought = new Cell();
    while (rows.hasNext()) {
      InternalRow row = (InternalRow) rows.next();
      // Adding zero turns -0.0, which hashes differently, into 0.0.
      sought.label = Fields.label(row) + 0.0;
      sought.predicted = Fields.predicted(row) + 0.0;
      Cell cell = (Cell) cells.get(sought);
      if (cell == null) {
        cell = sought;
        cells.put(cell, cell);
        sought = new Cell();
      }
      cell.weight += Fields.weight(row);
    }
    double[] table = new double[3 * cells.size()];
    int at = 0;
    for (Iterator<?> all = cells.keySet().iterator(); all.hasNext(); ) {
      Cell cell = (Cell) all.next();
      table[at++] = cell.label;
      table[at++] = cell.predicted;
      table[at++] = cell.weight;
    }
    return table;
  }

  private static final class Cell {
    double label, predicted, weight;

    public int hashCode() {
      // Whole numbers differ only in their high bits, which the product spreads.
      long mixed = 0x9E3779B97F4A7C15L * Double.hashCode(label) + Double.hashCode(predicted);
      return (int) (mixed * 0x9E3779B97F4A7C15L >>> 32);
    }

    public boolean equals(Object other) {
      return ((Cell) other).label == label && ((Cell) other).predicted == predicted;
    }
  }
}
