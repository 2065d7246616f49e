import { parseEnv } from "node:util";
import { describe, expect, it } from "vitest";
import { appSql } from "../../../../infra/config/mysql.ts";
import { administratorConf } from "../../../../infra/config/rabbitmq.ts";
import { redisConf } from "../../../../infra/config/redis.ts";
import { environment } from "../../../../infra/base/environment.ts";

const address = { host: "127.0.0.1", port: 1 };

describe("a user's text stays text", () => {
  it("in rabbitmq.conf, which has no escapes, by being refused without being shown", () => {
    expect(() => administratorConf({ user: "a", password: "secret\nloopback_users = none" })).toThrow(
      /^The rabbitmq.conf key "default_pass" cannot hold #, ' or a control character.$/,
    );
  });

  it("in redis.conf", () => {
    const conf = redisConf({ bind: address.host, self: address, password: 'a"\nport 2' });
    expect(conf).toContain('requirepass "a\\x22\\x0aport 2"\n');
  });

  it("in SQL, where a grant's wildcards would reach another app's database", () => {
    const statements = appSql("a_b", { user: "a_b", password: "it's" });
    expect(statements).toContain("GRANT ALL ON `a\\_b`.* TO 'a_b'@'%'");
    expect(statements).toContain("ALTER USER 'a_b'@'%' IDENTIFIED BY 'it\\'s'");
  });

  it("in an env file and its URLs", () => {
    const login = { user: "a b", password: `#'"$x,@:/\n%` };
    const variables = environment({
      rabbitmq: { nodes: [address, address], login, vhost: "/ü#" },
      mysql: { address, login, database: "shop" },
      manifest: { version: 1, exchanges: {}, queues: {} },
    });
    const file = Object.entries(variables).map(([name, value]) => `${name}=${value}\n`);
    expect({ ...parseEnv(file.join("")) }).toEqual(variables);
    const { username, password, pathname } = new URL(variables.AMQP_URLS!.split(",")[1]!);
    expect([username, password, pathname].map(decodeURIComponent)).toEqual([login.user, login.password, "//ü#"]);
  });
});
