package spark_dist.contents;

import java.io.BufferedOutputStream;
import java.io.DataOutputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import org.apache.commons.lang3.reflect.MethodUtils;
import org.apache.spark.ml.clustering.GaussianMixtureModel;
import org.apache.spark.ml.linalg.Matrix;
import org.apache.spark.ml.stat.distribution.MultivariateGaussian;
import org.apache.spark.mllib.clustering.BisectingKMeansModel;
import org.apache.spark.mllib.clustering.ClusteringTreeNode;
import org.apache.spark.mllib.clustering.LocalLDAModel;
import org.apache.spark.mllib.feature.Word2VecModel;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.catalyst.InternalRow;
import scala.Tuple2;
import scala.collection.Iterable;
import scala.collection.Iterator;

/** Writes a JVM model's numbers to a file, as arrays that bridge/compiling/contents.py reads. */
@SuppressWarnings({"rawtypes", "cast"}) // Janino infers no type arguments
public final class Contents {
  /** With the roots and constants that MLlib derives, where rounding decides what is singular. */
  public void mixture(GaussianMixtureModel model, String path) throws Exception {
    ArrayList<Object> arrays = new ArrayList<Object>();
    arrays.add(model.weights());
    for (int at = 0; at < model.gaussians().length; at++) {
      MultivariateGaussian one = model.gaussians()[at];
      arrays.add(one.mean().toArray());
      arrays.add(one.cov().toArray());
      arrays.add(((Matrix) call(one, "rootSigmaInvMat")).toArray());
      arrays.add(new double[] {number(call(one, "u"))});
    }
    write(arrays, path);
  }

  /** For each node, breadth first: its first and last child, its size and its cost; its center. */
  public void clusterTree(BisectingKMeansModel model, String path) throws IOException {
    ArrayList<Object> arrays = new ArrayList<Object>(), nodes = new ArrayList<Object>();
    nodes.add(model.root());
    for (int at = 0; at < nodes.size(); at++) {
      ClusteringTreeNode node = (ClusteringTreeNode) nodes.get(at);
      int count = node.children().length, first = count > 0 ? nodes.size() : at;
      for (int child = 0; child < count; child++) nodes.add(node.children()[child]);
      arrays.add(new double[] {first, first + Math.max(count - 1, 0), node.size(), node.cost()});
      arrays.add(node.center().toArray());
    }
    write(arrays, path);
  }

  /** For each column, triples of a category, a count and a stat. Spark 3.5 lacks the class. */
  public void targetStats(Object model, String path) throws Exception {
    ArrayList<Object> arrays = new ArrayList<Object>();
    Object[] columns = (Object[]) call(model, "stats");
    for (int column = 0; column < columns.length; column++) {
      double[] triples = new double[3 * ((Iterable) columns[column]).size()];
      Iterator entries = ((Iterable) columns[column]).iterator();
      for (int at = 0; at < triples.length; at += 3) {
        Tuple2 entry = (Tuple2) entries.next(), totals = (Tuple2) entry._2();
        triples[at] = number(entry._1());
        triples[at + 1] = number(totals._1());
        triples[at + 2] = number(totals._2());
      }
      arrays.add(triples);
    }
    write(arrays, path);
  }

  /** The ids and the factors of one side of ALS, which it collects. */
  public void factors(Dataset side, String path) throws IOException {
    InternalRow[] rows = side.queryExecution().executedPlan().executeCollect();
    int rank = rows.length > 0 ? rows[0].getArray(1).numElements() : 0;
    double[] ids = new double[rows.length];
    float[] values = new float[rows.length * rank];
    for (int at = 0; at < rows.length; at++) {
      ids[at] = rows[at].getInt(0);
      System.arraycopy(rows[at].getArray(1).toFloatArray(), 0, values, at * rank, rank);
    }
    ArrayList<Object> arrays = new ArrayList<Object>();
    arrays.add(ids);
    arrays.add(values);
    write(arrays, path);
  }

  /** The topics, one after another, and the documents' concentrations. */
  public void topics(LocalLDAModel model, String path) throws IOException {
    ArrayList<Object> arrays = new ArrayList<Object>();
    arrays.add(model.topicsMatrix().toArray());
    arrays.add(model.docConcentration().toArray());
    write(arrays, path);
  }

  /** The vectors, the words' lengths in UTF-8, and their text. */
  public void words(Word2VecModel model, String path) throws IOException {
    Iterator entries = ((Iterable) model.wordIndex()).iterator();
    byte[][] words = new byte[((Iterable) model.wordIndex()).size()][];
    while (entries.hasNext()) {
      Tuple2 entry = (Tuple2) entries.next();
      words[(int) number(entry._2())] = ((String) entry._1()).getBytes(StandardCharsets.UTF_8);
    }
    double[] lengths = new double[words.length];
    java.io.ByteArrayOutputStream text = new java.io.ByteArrayOutputStream();
    for (int at = 0; at < words.length; at++) {
      lengths[at] = words[at].length;
      text.write(words[at]);
    }
    ArrayList<Object> arrays = new ArrayList<Object>();
    arrays.add(model.wordVectors());
    arrays.add(lengths);
    arrays.add(text.toByteArray());
    write(arrays, path);
  }

  private static Object call(Object target, String getter) throws Exception {
    return MethodUtils.invokeMethod(target, true, getter);
  }

  private static double number(Object boxed) {
    return ((Number) boxed).doubleValue();
  }

  /** Each as NumPy's letter for its type, its length and its values, in big-endian order. */
  private static void write(ArrayList<Object> arrays, String path) throws IOException {
    DataOutputStream out = new DataOutputStream(new BufferedOutputStream(new FileOutputStream(path)));
    try {
      for (int at = 0; at < arrays.size(); at++) {
        Object array = arrays.get(at);
        int length = java.lang.reflect.Array.getLength(array);
        out.writeByte(array instanceof double[] ? 'd' : array instanceof float[] ? 'f' : 'B');
        out.writeInt(length);
        if (array instanceof byte[]) out.write((byte[]) array);
        else writeNumbers(array, length, out);
      }
    } finally {
      out.close();
    }
  }

  private static void writeNumbers(Object array, int length, DataOutputStream out)
      throws IOException {
    int size = array instanceof double[] ? 8 : 4, step = Math.min(length, 1 << 16);
    ByteBuffer piece = ByteBuffer.allocate(step * size);
    for (int at = 0; at < length; at += step) {
      int count = Math.min(step, length - at);
      if (size == 8) piece.asDoubleBuffer().put((double[]) array, at, count);
      else piece.asFloatBuffer().put((float[]) array, at, count);
      out.write(piece.array(), 0, count * size);
    }
  }
}
