import { z } from "zod";

const name = z.string().regex(/^[a-z0-9-]{1,64}$/);

export const orderPlaced = z.object({ id: name, account: name, cents: z.int32().positive() });
export const invoiceIssued = z.object({ orderId: name, account: name, number: z.int() });
