package example;

import com.fasterxml.jackson.databind.ObjectMapper;
import example.ConfirmedSender.Answer;
import org.slf4j.LoggerFactory;
import org.springframework.amqp.core.Message;
import org.springframework.amqp.core.MessageProperties;
import org.springframework.amqp.support.converter.Jackson2JsonMessageConverter;
import org.springframework.boot.CommandLineRunner;
import org.springframework.context.annotation.Profile;
import org.springframework.stereotype.Component;

/** Publishes the payments that it reads from standard input, as JSON objects. */
@Component
@Profile("publish")
class PaymentPublisher implements CommandLineRunner {
  private static final String EXCHANGE = "orders";
  private static final String ROUTING_KEY = "order.paid";
  private static final String BROKER_KEY = "x-deduplication-header";

  private final ConfirmedSender sender;
  private final ObjectMapper json;

  PaymentPublisher(ConfirmedSender sender, ObjectMapper json) {
    this.sender = sender;
    this.json = json;
  }

  @Override
  public void run(String... args) throws Exception {
    var payments = json.readerFor(Payment.class).<Payment>readValues(System.in);
    while (payments.hasNextValue()) {
      Payment payment = payments.nextValue();
      String outcome = publish(payment);
      LoggerFactory.getLogger(PaymentPublisher.class).info("{}: {}", payment.paymentId(), outcome);
    }
  }

  /** Throws when the payment may not be stored. The caller then still owns it. */
  private String publish(Payment payment) throws InterruptedException {
    var properties = new MessageProperties();
    properties.setMessageId(payment.paymentId());
    properties.setHeader(BROKER_KEY, Keys.brokerKey(EXCHANGE, ROUTING_KEY, payment.paymentId()));
    Message message = new Jackson2JsonMessageConverter(json).toMessage(payment, properties);
    if (sender.send(EXCHANGE, ROUTING_KEY, message) == Answer.STORED) return "stored";

    // A nack may mean a duplicate, or a queue that is full or down. Without the key, the answer has one meaning.
    properties.getHeaders().remove(BROKER_KEY);
    Answer answer = sender.send(EXCHANGE, ROUTING_KEY, message);
    if (answer == Answer.STORED) return "resent";
    throw new IllegalStateException("Payment " + payment.paymentId() + " may not be stored: " + answer);
  }
}
