package example;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.HexFormat;

/** The stored formats of docs/other-languages.md. Lengths count UTF-8 bytes, which String.length() does not. */
final class Keys {
  private Keys() {}

  static byte[] inboxId(String consumer, String key) {
    return sha256(scoped(consumer, key));
  }

  static String brokerKey(String exchange, String routingKey, String key) {
    String full = scoped(exchange, scoped(routingKey, key));
    return full.getBytes(UTF_8).length <= 255 ? full : "sha256:" + HexFormat.of().formatHex(sha256(full));
  }

  private static String scoped(String scope, String key) {
    return scope.getBytes(UTF_8).length + ":" + scope + ":" + key;
  }

  private static byte[] sha256(String text) {
    try {
      return MessageDigest.getInstance("SHA-256").digest(text.getBytes(UTF_8));
    } catch (NoSuchAlgorithmException e) {
      throw new IllegalStateException(e);
    }
  }
}
