import { hash } from "node:crypto";
import { StoreError } from "../../core/errors.ts";
import type { Redis } from "../../core/peers.ts";
import { FENCE_KEY } from "../../core/records.ts";
import { onReady } from "./server.ts";

/**
 * Runs many operations in one call. ARGV holds the lease, the retention, a letter for each key, and for each key its
 * owner's claim, followed by a space and a payload's hash where the letter is "h". Every expiry is relative, so only
 * Redis's clock matters.
 */
const SCRIPT = `
local lease, retention, letters, replies = ARGV[1], ARGV[2], ARGV[3], {}
-- One read for all. Then written[key] is what this call has made of the key, and lives[key] how long that lasts.
local stored, written, lives = redis.call('MGET', unpack(KEYS)), {}, {}
for i = 2, #KEYS do
  local key, op, mine, done = KEYS[i], string.sub(letters, i - 1, i - 1), ARGV[i + 2], 'c:'
  local found = written[key]
  if found == nil then found = stored[i] end
  if op == 'h' then
    local claim, hash = string.match(mine, '^(%S+) (.*)$')
    op, mine, done = 'd', claim, done .. hash
  end
  local reply = found == mine and 1 or 0
  if op == 'c' or op == 'l' then
    if not found then written[key], lives[key] = mine, lease end
    -- A client may resend a call whose reply was lost, and then finds its own claim.
    reply = (not found or found == mine) and 1 or found
    if op == 'l' and reply == 1 then
      -- The clock keeps fencing numbers rising when a flush or a failover loses the counter.
      local now = redis.call('TIME')
      reply = math.max(now[1] * 1000000 + now[2], (redis.call('GET', KEYS[1]) or 0) + 1)
      redis.call('SET', KEYS[1], string.format('%.0f', reply))
    end
  elseif op == 'd' then
    -- With no successor the effect is still worth recording. Writing a record again lets WAIT vouch for it.
    if found == mine or not found or found == done then written[key], lives[key] = done, retention end
  elseif found == mine then
    -- PEXPIRE, unlike SET, works when Redis is full.
    if op == 'e' then redis.call('PEXPIRE', key, lease) else written[key] = false end
  end
  replies[i - 1] = reply
end

local groups = {}
for key, value in pairs(written) do
  if value then
    local group = groups[lives[key]] or {}
    groups[lives[key]], group[#group + 1], group[#group + 2] = group, key, value
  else
    redis.call('DEL', key)
  end
end
for ms, group in pairs(groups) do
  local count = #group
  group[count + 1], group[count + 2] = 'PX', ms
  -- MSETEX, from Redis 8.4 on, costs the primary and its replicas far less than a SET a key.
  if redis.pcall('MSETEX', count / 2, unpack(group)) ~= 1 then
    for i = 1, count, 2 do redis.call('SET', group[i], group[i + 1], 'PX', ms) end
  end
end
return replies`;
const SCRIPT_SHA = hash("sha1", SCRIPT);

const LETTERS = { claim: "c", lock: "l", complete: "d", renew: "e", release: "r" };
/** Keeps one call from holding Redis for more than a millisecond or so. */
const MAX_OPERATIONS = 256;

/** 1 or a fencing number when the token owns the key, 0 when it does not, or the record that stands in a claim's way. */
export type Reply = number | string;

export interface ScriptSettings {
  leaseMs: number;
  retentionMs: number;
  timeoutMs: number;
  replicas: number;
}

interface Operation {
  key: string;
  letter: string;
  argument: string;
  needsReplicas: boolean;
  resolve: (reply: Reply) => void;
  reject: (error: StoreError) => void;
}

/** Gathers the operations of one turn of the event loop into one script call, which has a deadline. */
export class RedisScript {
  readonly #client: Redis;
  readonly #settings: ScriptSettings;
  readonly #fenceKey: string;
  #gathered: Operation[] = [];
  #overdue = 0;

  constructor(client: Redis, settings: ScriptSettings, fenceKey = FENCE_KEY) {
    this.#client = client;
    this.#settings = settings;
    this.#fenceKey = fenceKey;
  }

  run(name: keyof typeof LETTERS, key: string, token: string, payloadHash?: string): Promise<Reply> {
    return new Promise((resolve, reject) => {
      const letter = payloadHash ? "h" : LETTERS[name];
      const argument = payloadHash ? `p:${token} ${payloadHash}` : `p:${token}`;
      const needsReplicas = name !== "renew" && name !== "release";
      const count = this.#gathered.push({ key, letter, argument, needsReplicas, resolve, reject });
      if (count === 1) setImmediate(this.#flush);
      else if (count === MAX_OPERATIONS) this.#flush();
    });
  }

  readonly #flush = (): void => {
    const operations = this.#gathered;
    if (operations.length === 0) return;
    this.#gathered = [];
    const fail = (cause: unknown): void => {
      const error = new StoreError("redis", cause);
      for (const { reject } of operations) reject(error);
    };

    // Failing at once keeps calls from piling up in the client, and lets a layered guard go on without a wait.
    const { status } = this.#client;
    if (status !== "ready" && status !== "wait") return fail(`the client's state is "${status}"`);
    if (this.#overdue > 0) return fail("an earlier call is still unanswered");

    const { timeoutMs, replicas } = this.#settings;
    let stopListening: (() => void) | undefined;
    const timer = setTimeout(() => {
      this.#overdue++;
      // ioredis can drop a call without an answer when it reconnects.
      stopListening = onReady(this.#client, answered);
      fail(`no answer in ${timeoutMs} ms`);
    }, timeoutMs);
    const answered = (): void => {
      clearTimeout(timer);
      if (!stopListening) return;
      stopListening();
      stopListening = undefined;
      this.#overdue--;
    };

    this.#call(operations).then(
      ([replies, copies]) => {
        answered();
        const short =
          Number(copies) < replicas && new StoreError("redis", `${copies} of ${replicas} replicas have the write`);
        operations.forEach(({ needsReplicas, resolve, reject }, i) => {
          const reply = toReply(replies[i] as Reply);
          if (short && needsReplicas && typeof reply === "number") reject(short);
          else resolve(reply);
        });
      },
      (error) => {
        answered();
        fail(error);
      },
    );
  };

  async #call(operations: Operation[]): Promise<[Reply[], number]> {
    const { leaseMs, retentionMs, timeoutMs, replicas } = this.#settings;
    // Only a lock uses the first key. Redis checks the user's access to it all the same, so other calls repeat their own.
    const locks = operations.some(({ letter }) => letter === LETTERS.lock);
    const args = [locks ? this.#fenceKey : (operations[0] as Operation).key];
    for (const { key } of operations) args.push(key);
    args.push(String(leaseMs), String(retentionMs), operations.map(({ letter }) => letter).join(""));
    for (const { argument } of operations) args.push(argument);

    // WAIT covers only the writes of its own connection, so it is sent with the script and not after its reply.
    const waits = replicas > 0 && operations.some(({ needsReplicas }) => needsReplicas);
    const send = (command: "eval" | "evalsha", script: string): Promise<[Reply[], number]> =>
      Promise.all([
        this.#client[command](script, operations.length + 1, args) as Promise<Reply[]>,
        waits ? this.#client.wait(replicas, Math.ceil(timeoutMs / 4)) : replicas,
      ]);
    try {
      return await send("evalsha", SCRIPT_SHA);
    } catch (error) {
      if (error instanceof Error && error.message.startsWith("NOSCRIPT")) return send("eval", SCRIPT);
      throw error;
    }
  }
}

/** A client with `stringNumbers` gives integers as text. A record always starts with a letter. */
const toReply = (reply: Reply): Reply => (typeof reply === "string" && /^\d+$/.test(reply) ? Number(reply) : reply);
