package example;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import example.ConfirmedSender.Answer;
import java.io.IOException;
import java.time.Instant;
import java.util.Base64;
import java.util.regex.Pattern;
import org.springframework.amqp.core.Message;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.stereotype.Component;

/** Copies a failed message to its queue's next delay queue, and after the last to its parked queue. */
@Component
class Retries {
  private static final Pattern DROPPED_HEADERS = Pattern.compile(
      "x-deduplication-header|x-cache-ttl|CC|BCC|x-(death|(first|last)-death-.*|delivery-count|acquired-count)");

  private final ConfirmedSender sender;
  private final JsonNode manifest;

  Retries(ConfirmedSender sender, ObjectMapper json, @Value("${ONCEMQ_TOPOLOGY}") String manifest) throws IOException {
    this.sender = sender;
    this.manifest = json.readTree(Base64.getUrlDecoder().decode(manifest));
  }

  /** Returns "retried" or "parked" once the copy is stored. Only then may the original be acknowledged. */
  String retryOrPark(Message message, String reason, Exception error) throws InterruptedException {
    var properties = message.getMessageProperties();
    var headers = properties.getHeaders();
    JsonNode routes = manifest.required("queues").required(properties.getConsumerQueue()).required("retry");
    String exchange = routes.get("exchange").asText();

    // A new message may have inherited the retry headers of the message that caused it.
    String via = properties.getReceivedExchange();
    boolean isCopy = via.equals(exchange) || via.isEmpty() || via.startsWith("oncemq.holding.");
    if (!isCopy) headers.keySet().removeIf(name -> name.startsWith("x-oncemq-"));
    int failed = headers.get("x-oncemq-attempts") instanceof Number count ? Math.max(0, count.intValue()) : 0;

    headers.keySet().removeIf(DROPPED_HEADERS.asMatchPredicate());
    properties.setExpiration(null);
    String text = String.valueOf(error.getMessage());
    headers.put("x-oncemq-attempts", failed + 1);
    headers.put("x-oncemq-reason", reason);
    headers.put("x-oncemq-error", text.substring(0, Math.min(text.length(), 1000)));
    headers.put("x-oncemq-failed-at", Instant.now().toString());
    headers.putIfAbsent("x-oncemq-exchange", via);
    headers.putIfAbsent("x-oncemq-routing-key", properties.getReceivedRoutingKey());

    JsonNode delay = reason.equals("handler-error") ? routes.get("delays").get(failed) : null;
    while (true) {
      Answer answer = sender.send(exchange, (delay == null ? routes.get("parkedKey") : delay.get("key")).asText(), message);
      if (answer == Answer.STORED) return delay == null ? "parked" : "retried";
      // A returned copy means that the delay queue is gone.
      if (answer == Answer.RETURNED) delay = null;
      Thread.sleep(1000);
    }
  }
}
