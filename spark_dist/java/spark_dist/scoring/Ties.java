package spark_dist.scoring;

import java.util.HashMap;
import org.apache.spark.ml.linalg.VectorUDT;
import org.apache.spark.sql.catalyst.expressions.Alias;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.Cast;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.Literal;
import org.apache.spark.sql.types.ArrayType;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.NumericType;

/** What is known of two rows that tie on the first keys of a sort. */
final class Ties {
  /** Values that sort as equal may still differ, as -0.0 and 0.0 do. */
  private static final int UNKNOWN = 0, EQUAL = 1, IDENTICAL = 2;

  private static final DataType DOUBLES = DataTypes.createArrayType(DataTypes.DoubleType);

  private final HashMap<Object, Object> definitions = new HashMap<Object, Object>();
  private final HashMap<Object, Object> known = new HashMap<Object, Object>();

  /** Returns whether its id is new. */
  boolean define(Alias column) {
    return definitions.put(column.exprId(), column.child()) == null;
  }

  boolean isDefined(Attribute column) {
    return definitions.containsKey(column.exprId());
  }

  /** Takes the next key. Returns whether it is a score that cannot break a tie. */
  boolean addKey(Attribute key) {
    Expression source = resolved(key);
    int level = levelOf(source);
    Object id = source instanceof Attribute ? ((Attribute) source).exprId() : key.exprId();
    known.put(id, Integer.valueOf(Math.max(level, levelOfType(key.dataType()))));
    return level > UNKNOWN && isScore((Expression) definitions.get(id));
  }

  static boolean isScore(Expression value) {
    return (value instanceof Cast ? ((Cast) value).child() : value) instanceof Score;
  }

  /** A renamed column's first name. */
  private Expression resolved(Attribute column) {
    Object value = definitions.get(column.exprId());
    return value instanceof Attribute ? resolved((Attribute) value) : (Expression) column;
  }

  private int levelOf(Expression value) {
    if (value instanceof Literal) return IDENTICAL;
    if (value instanceof Attribute) {
      Object id = ((Attribute) resolved((Attribute) value)).exprId();
      if (!known.containsKey(id)) {
        // A later key may tell more. Until then this errs only towards UNKNOWN.
        known.put(id, Integer.valueOf(levelOf((Expression) definitions.get(id))));
      }
      return ((Integer) known.get(id)).intValue();
    }
    if (value instanceof Cast) {
      DataType type = value.dataType();
      boolean widens = type.equals(DataTypes.DoubleType) || type.equals(DOUBLES);
      return through(levelOf(((Cast) value).child()), widens);
    }
    if (!(value instanceof Score)) return UNKNOWN;
    Score score = (Score) value;
    if (!(score.inputs[0] instanceof ScoredRow)) return UNKNOWN;
    ScoredRow row = (ScoredRow) score.inputs[0];
    int least = IDENTICAL;
    for (int at = 0; at < ((Scorers) row.function).width; at++) {
      least = Math.min(least, levelOf(row.inputs[at]));
    }
    return through(least, ((Score.Output) score.function).keepsTies);
  }

  private static int through(int level, boolean keepsTies) {
    return level == EQUAL && !keepsTies ? UNKNOWN : level;
  }

  /** What a tie on a key of this type tells. Of a string with a collation, it tells nothing. */
  private static int levelOfType(DataType type) {
    if (type instanceof ArrayType) return levelOfType(((ArrayType) type).elementType());
    if (type instanceof VectorUDT) return EQUAL;
    if (type.equals(DataTypes.DoubleType) || type.equals(DataTypes.FloatType)) return EQUAL;
    return type instanceof NumericType || LeadingBits.isPlain(type) ? IDENTICAL : UNKNOWN;
  }
}
