package example;

import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.slf4j.LoggerFactory;
import org.springframework.amqp.AmqpException;
import org.springframework.amqp.core.Message;
import org.springframework.amqp.core.MessageDeliveryMode;
import org.springframework.amqp.rabbit.connection.CorrelationData;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.stereotype.Component;

/** Publishes one persistent, mandatory message, and waits for the broker's answer. */
@Component
class ConfirmedSender {
  enum Answer { STORED, RETURNED, NACKED, UNKNOWN }

  private final RabbitTemplate rabbit;

  ConfirmedSender(RabbitTemplate rabbit) {
    this.rabbit = rabbit;
    // During an alarm the broker stops reading from a connection that publishes, which would also hold up the acks.
    rabbit.setUsePublisherConnection(true);
  }

  Answer send(String exchange, String routingKey, Message message) throws InterruptedException {
    // Spring clears the delivery mode of a received message, so a copy of one would be transient.
    message.getMessageProperties().setDeliveryMode(MessageDeliveryMode.PERSISTENT);
    var correlation = new CorrelationData();
    try {
      rabbit.send(exchange, routingKey, message, correlation);
      if (!correlation.getFuture().get(30, TimeUnit.SECONDS).isAck()) return Answer.NACKED;
      // The broker acks a returned message too.
      return correlation.getReturned() == null ? Answer.STORED : Answer.RETURNED;
    } catch (AmqpException | ExecutionException | TimeoutException e) {
      LoggerFactory.getLogger(ConfirmedSender.class).warn("No confirm from exchange {}: {}", exchange, e.toString());
      return Answer.UNKNOWN;
    }
  }
}
