package spark_dist.models;

import org.apache.spark.mllib.clustering.ClusteringTreeNode;
import org.apache.spark.mllib.clustering.VectorWithNorm;
import org.apache.spark.mllib.linalg.Vector;

/** The nodes of MLlib's bisecting k-means, from a table with a row for each, the root's first. */
public final class ClusterTrees {
  /** A leaf's two children are its own row. A single child stands twice. */
  private static final int LEFT = 0, RIGHT = 1, INDEX = 2, SIZE = 3, COST = 4, HEIGHT = 5, WIDTH = 6;

  public ClusteringTreeNode build(Vector[] centers, double[] table, int node) {
    int at = node * WIDTH, left = (int) table[at + LEFT], right = (int) table[at + RIGHT];
    ClusteringTreeNode[] children = new ClusteringTreeNode[left == node ? 0 : left == right ? 1 : 2];
    for (int child = 0; child < children.length; child++) {
      children[child] = build(centers, table, child == 0 ? left : right);
    }
    return new ClusteringTreeNode((int) table[at + INDEX], (long) table[at + SIZE],
        new VectorWithNorm(centers[node]), table[at + COST], table[at + HEIGHT], children);
  }
}
