package spark_dist.kernels;

import java.io.ByteArrayOutputStream;
import java.nio.charset.StandardCharsets;
import java.util.Locale;
import org.apache.spark.unsafe.types.UTF8String;

/** `RemoveTerms`. */
public final class StopWords {
  private final Dictionary words;
  /** That of the lower case, or null if case matters. */
  private final Locale locale;

  @SuppressWarnings("deprecation") // MLlib makes its locale so
  public StopWords(Object[] given, String language) {
    locale = language == null ? null : new Locale(language);
    ByteArrayOutputStream text = new ByteArrayOutputStream();
    int[] starts = new int[given.length + 1];
    for (int at = 0; at < given.length; at++) {
      String word = (String) given[at];
      byte[] bytes = (locale == null ? word : word.toLowerCase(locale)).getBytes(StandardCharsets.UTF_8);
      text.write(bytes, 0, bytes.length);
      starts[at + 1] = text.size();
    }
    words = new Dictionary(starts, text.toByteArray());
  }

  /** The result shares the document's buffer. */
  public Terms apply(Terms document, Terms out) {
    Invalid.refuseNull(document);
    out.clear();
    out.text = document.text;
    for (int at = 0; at < document.count; at++) {
      int found = locale == null || isLower(document, at) ? document.find(at, words)
          : words.find(UTF8String.fromString(document.string(at).toLowerCase(locale)));
      if (found < 0) out.addSlice(document.starts[at], document.lengths[at]);
    }
    return out;
  }

  private static boolean isLower(Terms document, int term) {
    int start = document.starts[term], end = start + document.lengths[term];
    for (int at = start; at < end; at++) {
      byte letter = document.text[at];
      if (letter < 0 || letter >= 'A' && letter <= 'Z') return false;
    }
    return true;
  }
}
