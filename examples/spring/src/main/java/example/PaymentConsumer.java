package example;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import org.slf4j.LoggerFactory;
import org.springframework.amqp.core.Message;
import org.springframework.amqp.rabbit.annotation.RabbitListener;
import org.springframework.amqp.rabbit.connection.ConnectionFactory;
import org.springframework.context.annotation.Profile;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.stereotype.Component;

/** Charges each payment once, also when a kit consumer shares the queue and the database. The key is the message id. */
@Component
@Profile("consume")
class PaymentConsumer {
  private static final String QUEUE = "payments";

  private final Inbox inbox;
  private final Retries retries;
  private final JdbcTemplate jdbc;
  private final ObjectMapper json;
  private final String consumerName;

  PaymentConsumer(Inbox inbox, Retries retries, JdbcTemplate jdbc, ObjectMapper json, ConnectionFactory broker) {
    this.inbox = inbox;
    this.retries = retries;
    this.jdbc = jdbc;
    this.json = json;
    // The kit's default name, so that both services find the same inbox rows.
    this.consumerName = broker.getVirtualHost() + "/" + QUEUE;
    // In a real service, this is a migration.
    jdbc.execute("CREATE TABLE IF NOT EXISTS charges (payment_id VARCHAR(64) NOT NULL, amount INT NOT NULL)");
  }

  /** It takes the raw message: Spring rejects one that it cannot convert, and a dedup queue then discards it. */
  @RabbitListener(queues = QUEUE)
  void onMessage(Message message) throws InterruptedException {
    String id = message.getMessageProperties().getMessageId();
    String outcome = handle(id, message);
    LoggerFactory.getLogger(PaymentConsumer.class).info("{}: {}", id, outcome);
  }

  private String handle(String id, Message message) throws InterruptedException {
    if (id == null || id.isEmpty()) {
      return retries.retryOrPark(message, "bad-key", new IllegalArgumentException("The message has no id"));
    }
    try {
      Payment payment = json.readValue(message.getBody(), Payment.class);
      return inbox.runOnce(consumerName, id, () -> charge(payment)) ? "processed" : "duplicate";
    } catch (IOException e) {
      return retries.retryOrPark(message, "undecodable", e);
    } catch (RuntimeException e) {
      return retries.retryOrPark(message, "handler-error", e);
    }
  }

  private void charge(Payment payment) {
    jdbc.update("INSERT INTO charges (payment_id, amount) VALUES (?, ?)", payment.paymentId(), payment.amount());
  }
}
