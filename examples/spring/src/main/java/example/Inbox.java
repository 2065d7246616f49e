package example;

import org.slf4j.LoggerFactory;
import org.springframework.dao.DataAccessResourceFailureException;
import org.springframework.dao.DuplicateKeyException;
import org.springframework.dao.RecoverableDataAccessException;
import org.springframework.dao.TransientDataAccessException;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.stereotype.Component;
import org.springframework.transaction.TransactionException;
import org.springframework.transaction.support.TransactionTemplate;

/** Commits a key's row in oncemq_inbox together with the handler's writes. */
@Component
class Inbox {
  private final JdbcTemplate jdbc;
  private final TransactionTemplate transactions;

  Inbox(JdbcTemplate jdbc, TransactionTemplate transactions) {
    this.jdbc = jdbc;
    this.transactions = transactions;
  }

  /** Returns false for a duplicate. It waits out a database outage, so that an outage uses up no retries. */
  boolean runOnce(String consumer, String key, Runnable writes) throws InterruptedException {
    while (true) {
      try {
        return transactions.execute(status -> {
          if (!record(consumer, key)) return false;
          writes.run();
          return true;
        });
      } catch (TransientDataAccessException | RecoverableDataAccessException | DataAccessResourceFailureException
          | TransactionException e) {
        // A deadlock, a lost connection or a commit of unknown outcome. The next insert shows whether it committed.
        LoggerFactory.getLogger(Inbox.class).warn("Starting the transaction again: {}", e.getMessage());
        Thread.sleep(1000);
      }
    }
  }

  /** Only this statement's duplicate key means a duplicate message. One from the handler's writes is a failure. */
  private boolean record(String consumer, String key) {
    try {
      jdbc.update("INSERT INTO oncemq_inbox (id) VALUES (?)", (Object) Keys.inboxId(consumer, key));
      return true;
    } catch (DuplicateKeyException e) {
      return false;
    }
  }
}
