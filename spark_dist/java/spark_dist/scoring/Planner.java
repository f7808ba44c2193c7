package spark_dist.scoring;

import java.io.IOException;
import java.nio.file.Files;
import java.util.ArrayList;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.broadcast.Broadcast;
import org.apache.spark.ml.param.Param;
import org.apache.spark.ml.param.Params;
import org.apache.spark.sql.Column;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import org.apache.spark.sql.catalyst.plans.logical.SubqueryAlias;
import org.apache.spark.sql.catalyst.plans.logical.View;
import org.apache.spark.sql.functions;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.Metadata;
import org.apache.spark.sql.types.MetadataBuilder;
import org.apache.spark.sql.types.NumericType;
import org.apache.spark.sql.types.StructField;
import org.apache.spark.sql.types.StructType;
import scala.Option;

/**
 * The driver's half of a planner in bridge/compiling/: it adds a run's compiled columns to a frame.
 *
 * <p>Fields stay here, where Python names them by number, since their metadata can be large.
 */
@SuppressWarnings({"rawtypes", "unchecked", "cast"}) // Janino infers no type arguments
public final class Planner {
  private static final String ATTRIBUTES = "ml_attr";

  private final Dataset frame;
  private final ArrayList<StructField> fields = new ArrayList<StructField>();
  private boolean holdsFiltersBack;

  public Planner(Dataset frame) {
    this.frame = frame;
  }

  public Planner of(Dataset other) {
    return new Planner(other);
  }

  /** JSON with the values of a stage's Params that are `set`, and its `defaults`. */
  public String params(Params stage) {
    StringBuilder set = new StringBuilder(), defaults = new StringBuilder();
    Param[] params = stage.params();
    for (int at = 0; at < params.length; at++) {
      append(set, params[at], stage.get(params[at]));
      append(defaults, params[at], stage.getDefault(params[at]));
    }
    return "{\"set\": {" + set + "}, \"defaults\": {" + defaults + "}}";
  }

  /** Numbers the fields of the frame, or of what a stage made, and describes them in JSON. */
  public String describe(Dataset made) {
    if (made != frame) holdsFiltersBack |= !analyzed(made).deterministic();
    StructField[] own = made.schema().fields();
    StringBuilder json = new StringBuilder("[");
    for (int at = 0; at < own.length; at++) {
      Metadata known = attributes(own[at]);
      DataType type = own[at].dataType();
      json.append(at > 0 ? "," : "").append(new MetadataBuilder()
          .putLong("number", (long) fields.size())
          .putString("name", own[at].name())
          .putString("type", type.simpleString())
          .putLong("width", known.contains("num_attrs") ? known.getLong("num_attrs") : 0L)
          .putBoolean("has_labels", known.contains("vals"))
          .putLongArray("nominal", nominal(known))
          .build().json());
      fields.add(own[at]);
    }
    return json.append("]").toString();
  }

  public String schemaOf(int field) {
    return new StructType(new StructField[] {(StructField) fields.get(field)}).json();
  }

  public String[] labels(int field) {
    return attributes((StructField) fields.get(field)).getStringArray("vals");
  }

  /** A frame of these fields, without rows. */
  public Dataset empty(byte[] encoded) {
    int[] numbers = (int[]) Values.decode(encoded)[0];
    StructField[] chosen = new StructField[numbers.length];
    for (int at = 0; at < chosen.length; at++) chosen[at] = (StructField) fields.get(numbers[at]);
    return frame.sparkSession().createDataFrame(new ArrayList<Row>(), new StructType(chosen));
  }

  /** Numbers the frame's fields and then these, which a Connect client has had described. */
  public void assume(StructField[] made, boolean holdsFiltersBack) {
    java.util.Collections.addAll(fields, frame.schema().fields());
    java.util.Collections.addAll(fields, made);
    this.holdsFiltersBack = holdsFiltersBack;
  }

  public Dataset scored(String programFile, byte[] layout)
      throws IOException, ReflectiveOperationException {
    byte[] program = Files.readAllBytes(new java.io.File(programFile).toPath());
    return scoredBy(new JavaSparkContext(frame.sparkSession().sparkContext()).broadcast(program), layout);
  }

  /** The scored frame. bridge/compiling/planner.py describes the `layout`. */
  public Dataset scoredBy(Broadcast program, byte[] layout) throws ReflectiveOperationException {
    Object[] parts = Values.decode(layout), scorers = (Object[]) parts[0];
    int filter = ((Integer) parts[1]).intValue();
    ArraysOfScores.addTo(frame.sparkSession().experimental());
    Expression[] given = attributesOf(frame);
    int[] fragile = (int[]) parts[3];
    boolean fencesAll = holdsFiltersBack && !letsFiltersSink(analyzed(frame));
    Dataset rows = fencesAll || holdsFiltersBack && fragile.length > 0 ? fenced(frame) : frame;
    if (filter >= 0) {
      Expression row = row(program, filter, (Object[]) scorers[filter], given, rows, true);
      // Without a fence, a later filter joins this one, and may leave out a row that would fail.
      rows = rows.filter(
          score(new Score.Output(holdsFiltersBack ? -1 : -2, DataTypes.BooleanType, false), row));
      fencesAll = holdsFiltersBack;
      if (fencesAll) rows = fenced(rows);
    }
    Expression[] loaded = new Expression[scorers.length];
    for (int at = 0; at < loaded.length; at++) {
      boolean isBehind = fencesAll || java.util.Arrays.binarySearch(fragile, at) >= 0;
      loaded[at] = row(program, at, (Object[]) scorers[at], given, rows, isBehind);
    }
    Object[] places = (Object[]) parts[2];
    Column[] columns = new Column[places.length];
    for (int at = 0; at < columns.length; at++) {
      int[] place = (int[]) places[at];
      if (place.length == 1) {
        columns[at] = column(given[place[0]]);
        continue;
      }
      StructField field = (StructField) fields.get(place[0]);
      DataType type = field.dataType();
      boolean isCast = type instanceof NumericType && !Score.isPrimitive(type);
      Score.Output output =
          new Score.Output(place[2], isCast ? DataTypes.DoubleType : type, field.nullable());
      output.keepsTies = place[3] != 0;
      Column value = score(output, loaded[place[1]]);
      columns[at] = (isCast ? value.cast(type) : value).as(field.name(), field.metadata());
    }
    return rows.select(columns);
  }

  /** If it `isBehind` the fence, and the rows have one, that is its last child. */
  private static Expression row(
      Broadcast program, int number, Object[] inputs, Expression[] given, Dataset rows,
      boolean isBehind) {
    Expression[] all = attributesOf(rows);
    boolean isFenced = isBehind && all.length > given.length;
    Object[] children = new Object[inputs.length + (isFenced ? 1 : 0)];
    for (int at = 0; at < inputs.length; at++) {
      Object[] input = (Object[]) inputs[at];
      children[at] = cast(given[((Integer) input[0]).intValue()], (String) input[1], rows);
    }
    if (isFenced) children[inputs.length] = all[all.length - 1];
    return new ScoredRow(new Scorers(program, number, inputs.length), Node.list(children));
  }

  private static Expression cast(Expression value, String name, Dataset rows) {
    DataType type = name.equals("double") ? DataTypes.DoubleType
        : name.equals("string") ? DataTypes.StringType
        : name.equals("array<double>") ? (DataType) DataTypes.createArrayType(DataTypes.DoubleType)
        : value.dataType();
    if (type.equals(value.dataType())) return value;
    String zone = rows.sparkSession().sessionState().conf().sessionLocalTimeZone();
    return new org.apache.spark.sql.catalyst.expressions.Cast(value, type, Option.apply(zone));
  }

  private static Column score(Score.Output output, Expression row)
      throws ReflectiveOperationException {
    Object[] children = {row};
    return column(new Score(output, Node.list(children)));
  }

  /**
   * Adds a column that is not deterministic, so that no later filter of a score sinks to rows that
   * were never meant to be scored, and might fail. MLlib marks some of its UDFs so for that reason.
   */
  private static Dataset fenced(Dataset rows) {
    Column[] columns = {functions.col("*"), functions.spark_partition_id().as("fence")};
    return rows.select(columns);
  }

  /** Whether it leaves out no row, and a filter would not change its scan's partitions. */
  private static boolean letsFiltersSink(LogicalPlan plan) {
    if (plan.children().isEmpty()) return !Scans.maySkipFiles(plan);
    return (plan instanceof Project || plan instanceof SubqueryAlias || plan instanceof View)
        && letsFiltersSink((LogicalPlan) plan.children().head());
  }

  private static LogicalPlan analyzed(Dataset rows) {
    return rows.queryExecution().analyzed();
  }

  private static Expression[] attributesOf(Dataset rows) {
    scala.collection.Seq output = analyzed(rows).output();
    scala.collection.Iterator each = output.iterator();
    Expression[] found = new Expression[output.size()];
    for (int at = 0; at < found.length; at++) found[at] = (Expression) each.next();
    return found;
  }

  /** Spark 3 and 4 differ in how a column is made of an expression. */
  private static Column column(Expression value) throws ReflectiveOperationException {
    Class[] signature = {Expression.class};
    Object[] arguments = {value};
    if (org.apache.spark.package$.MODULE$.SPARK_VERSION().startsWith("3.")) {
      return (Column) Column.class.getConstructor(signature).newInstance(arguments);
    }
    Class<?> columns = Class.forName("org.apache.spark.sql.classic.ExpressionUtils");
    return (Column) columns.getMethod("column", signature).invoke(null, arguments);
  }

  private static Metadata attributes(StructField field) {
    Metadata all = field.metadata();
    return all.contains(ATTRIBUTES) ? all.getMetadata(ATTRIBUTES) : Metadata.empty();
  }

  /** Each nominal feature's position, and then its number of categories. */
  private static long[] nominal(Metadata known) {
    Metadata groups = known.contains("attrs") ? known.getMetadata("attrs") : Metadata.empty();
    boolean isNominal = known.contains("type") && known.getString("type").equals("nominal");
    Metadata[] each = isNominal ? new Metadata[] {known} : new Metadata[0];
    if (groups.contains("nominal")) each = groups.getMetadataArray("nominal");
    long[] found = new long[2 * each.length];
    for (int at = 0; at < each.length; at++) {
      Metadata one = each[at];
      found[2 * at] = isNominal ? 0L : one.getLong("idx");
      if (one.contains("vals")) found[2 * at + 1] = (long) one.getStringArray("vals").length;
      if (one.contains("num_vals")) found[2 * at + 1] = one.getLong("num_vals");
    }
    return found;
  }

  private static void append(StringBuilder json, Param param, Option value) {
    if (value.isEmpty()) return;
    json.append(json.length() > 0 ? "," : "").append('"').append(param.name()).append("\":");
    json.append(param.jsonEncode(value.get()));
  }
}
