package example;

record Payment(String paymentId, int amount) {}
