package spark_dist.kernels;

import java.util.Locale;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.spark.unsafe.types.UTF8String;

/** `Tokenize`. ASCII text and a pattern of one class of characters need no regular expression. */
public final class Tokenizer {
  private static final Pattern ONE_CLASS = Pattern.compile(
      "(\\\\[sSwWdD]|\\\\[pP]\\{\\w+\\}|\\\\\\p{Punct}|[ ,;:/_-]|\\[(\\\\[^QEc]|[^\\[\\]\\\\])+\\])\\+?");

  private final Pattern pattern;
  private final boolean gaps;
  private final boolean lowers;
  private final int leastLength;
  /** Which ASCII characters match, if the pattern is that simple. */
  private final boolean[] matches;
  private final boolean repeats;

  public Tokenizer(String regex, boolean gaps, boolean lowers, int leastLength) {
    pattern = Pattern.compile(regex);
    this.gaps = gaps;
    this.lowers = lowers;
    this.leastLength = leastLength;
    Matcher form = ONE_CLASS.matcher(regex);
    boolean isSimple = form.matches() && (!lowers || lowersAsciiPlainly(Locale.getDefault()));
    repeats = isSimple && form.end(1) < regex.length();
    matches = isSimple ? new boolean[128] : null;
    for (int code = 0; isSimple && code < 128; code++) {
      matches[code] = pattern.matcher(String.valueOf((char) code)).matches();
    }
  }

  private static boolean lowersAsciiPlainly(Locale locale) {
    return "I".toLowerCase(locale).equals("i");
  }

  public Terms apply(UTF8String text, Terms out) {
    Invalid.refuseNull(text);
    out.clear();
    int length = text.numBytes();
    if (matches != null && out.isAscii(out.append(text), length)) {
      scan(out, length);
      return out;
    }
    String whole = lowers ? text.toString().toLowerCase() : text.toString();
    if (gaps) {
      String[] parts = pattern.split(whole);
      for (int at = 0; at < parts.length; at++) keep(parts[at], out);
    } else {
      for (Matcher found = pattern.matcher(whole); found.find(); ) keep(found.group(), out);
    }
    return out;
  }

  private void keep(String term, Terms out) {
    if (term.length() >= leastLength) out.add(term);
  }

  private void scan(Terms out, int length) {
    byte[] text = out.text;
    for (int at = 0; lowers && at < length; at++) {
      text[at] = (byte) (text[at] | (('A' - 1 - text[at]) & (text[at] - 'Z' - 1)) >> 31 & 32);
    }
    // Java's `split` drops the empty strings at the end, unless nothing matched.
    int end = length;
    while (gaps && end > 0 && matches[text[end - 1]]) end--;
    if (gaps && length == 0) keep(0, 0, out);
    for (int at = 0; at < end; ) {
      int start = at;
      while (at < end && !matches[text[at]]) at++;
      if (gaps) keep(start, at, out);
      if (at == end) return;
      start = at++;
      while (repeats && at < end && matches[text[at]]) at++;
      if (!gaps) keep(start, at, out);
    }
  }

  private void keep(int start, int end, Terms out) {
    if (end - start >= leastLength) out.addSlice(start, end - start);
  }
}
