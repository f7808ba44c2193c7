package spark_dist.statistics;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;

/**
 * What F-tests need: the numbers of `FeatureMoments` with the label as one more feature, and then
 * a number for each feature.
 *
 * <p>If it is `byClass`, that is its sum of squares, and each class's label, rows and sums follow.
 * Otherwise it is the sum of its deviations times the label's.
 */
public final class LabelSums extends LabelledPass {
  private final boolean byClass;
  private FeatureMoments moments;
  private double[] sums, label;
  private int[] last;
  private double origin, offsets;
  private HashMap<Object, Object> byLabel;
  private ArrayList<Object> classes;

  public LabelSums(int mostValues, boolean byClass) {
    super(5, mostValues);
    this.byClass = byClass;
  }

  void start() {
    moments = new FeatureMoments(mostValues);
    moments.width = width + 1;
    moments.start();
    sums = new double[width];
    label = new double[1];
    last = new int[] {width};
    byLabel = new HashMap<Object, Object>();
    classes = new ArrayList<Object>();
    offsets = 0;
  }

  boolean hasRoom() {
    return (4L + classes.size()) * (width + 2) <= mostValues;
  }

  void add(int[] features, double[] values, int count) {
    label[0] = label();
    moments.add(features, values, count);
    moments.add(last, label, 1);
    if (byClass) {
      addToClass(features, values, count);
      return;
    }
    if (rows == 0) origin = label[0];
    double offset = label[0] - origin;
    offsets += offset;
    for (int i = 0; i < count; i++) sums[features[i]] += values[i] * offset;
  }

  private void addToClass(int[] features, double[] values, int count) {
    double[] own = (double[]) byLabel.get(Double.valueOf(label[0]));
    if (own == null) {
      own = new double[2 + width];
      own[0] = label[0];
      byLabel.put(Double.valueOf(label[0]), own);
      classes.add(own);
    }
    own[1]++;
    for (int i = 0; i < count; i++) {
      own[2 + features[i]] += values[i];
      sums[features[i]] += values[i] * values[i];
    }
  }

  double[] finish() {
    moments.rows = rows;
    double[] first = moments.finish();
    double[] summary = Arrays.copyOf(first, first.length + width + classes.size() * (2 + width));
    int at = first.length;
    for (int j = 0; j < width; j++) summary[at++] = sums[j] - first[HEADER + j] * offsets;
    for (int k = 0; k < classes.size(); k++, at += 2 + width) {
      System.arraycopy(classes.get(k), 0, summary, at, 2 + width);
    }
    return summary;
  }
}
