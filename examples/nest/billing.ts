// A NestJS service that consumes and publishes with the kit, in Nest's `{ pattern, data }` envelope.
import { Controller, Get, Inject, Injectable, Module, Param, Post, ServiceUnavailableException } from "@nestjs/common";
import { NestFactory } from "@nestjs/core";
import { connect, type Consumer, inbox, type Kit } from "oncemq/consumer-kit";
import { z } from "zod";

const KIT = Symbol("kit");
const orderPaid = z.object({ pattern: z.literal("order.paid"), data: z.object({ id: z.string(), cents: z.int() }) });

@Injectable()
class Payments {
  #consumer: Consumer | undefined;

  constructor(@Inject(KIT) private readonly kit: Kit) {}

  get ready(): boolean {
    return this.kit.ready && this.#consumer?.ready === true;
  }

  // Every module is initialised by now, so the handler may use any provider.
  async onApplicationBootstrap(): Promise<void> {
    this.#consumer = await this.kit.consume(
      "payments",
      // ClientRMQ sends no message id, so the key comes from the body.
      { guard: inbox(), schema: orderPaid, key: ({ body }) => body.data.id },
      ({ body: { data } }, { tx }) =>
        tx.execute("INSERT INTO charges (id, cents) VALUES (?, ?)", [data.id, data.cents]),
    );
  }

  // The first step of a shutdown: running handlers finish.
  async onModuleDestroy(): Promise<void> {
    await this.#consumer?.close();
  }

  // The last step, after the HTTP server has answered the requests that may still publish.
  async onApplicationShutdown(): Promise<void> {
    await this.kit.close();
  }
}

@Controller()
class Billing {
  constructor(
    @Inject(KIT) private readonly kit: Kit,
    @Inject(Payments) private readonly payments: Payments,
  ) {}

  @Get("ready")
  ready(): void {
    if (!this.payments.ready) throw new ServiceUnavailableException();
  }

  @Post("invoices/:order")
  async issue(@Param("order") order: string): Promise<void> {
    const pattern = "invoice.issued";
    await this.kit.publish("invoices", pattern, { pattern, data: { order } });
  }
}

@Module({ controllers: [Billing], providers: [Payments, { provide: KIT, useFactory: () => connect() }] })
class BillingModule {} // eslint-disable-line @typescript-eslint/no-extraneous-class

const app = await NestFactory.create(BillingModule, { logger: ["error", "warn"] });
await app.enableShutdownHooks().listen(process.env.PORT ?? 3000, process.env.HOST ?? "127.0.0.1");
console.log(await app.getUrl());
