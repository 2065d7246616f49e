import { type Message, messageReader } from "../../../consumer-kit/core/message.ts";

export const delivery = (properties: object = {}, body = '{"n":1}'): any => ({
  content: Buffer.from(body),
  fields: { exchange: "orders", routingKey: "order.paid" },
  properties,
});

export const message = (properties?: object, body?: string) =>
  messageReader("json", undefined)(delivery(properties, body)) as Message;
