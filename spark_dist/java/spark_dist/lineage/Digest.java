package spark_dist.lineage;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.security.MessageDigest;
import java.util.Base64;
import java.util.Map;
import java.util.UUID;
import org.apache.commons.codec.digest.DigestUtils;
import org.apache.commons.collections4.map.AbstractReferenceMap;
import org.apache.commons.collections4.map.ReferenceIdentityMap;

/** The SHA-256 of a sequence of parts. */
@SuppressWarnings({"rawtypes", "unchecked"}) // Janino infers no type arguments
final class Digest {
  private static final Map NAMES = new ReferenceIdentityMap(
      AbstractReferenceMap.ReferenceStrength.WEAK, AbstractReferenceMap.ReferenceStrength.HARD);

  private final MessageDigest hash = DigestUtils.getSha256Digest();

  Digest addBytes(byte[] part) {
    hash.update(ByteBuffer.allocate(4).putInt(part.length).array());
    hash.update(part);
    return this;
  }

  /** Adds its text. */
  Digest add(Object part) {
    return addBytes(String.valueOf(part).getBytes(StandardCharsets.UTF_8));
  }

  /** Adds a name that no other object has, or will have. */
  Digest addIdentity(Object object) {
    synchronized (NAMES) {
      if (!NAMES.containsKey(object)) NAMES.put(object, UUID.randomUUID());
      return add(NAMES.get(object));
    }
  }

  String finish() {
    return Base64.getEncoder().encodeToString(hash.digest());
  }
}
