export {
  MysqlServer,
  type MysqlServerArgs,
  RabbitmqCluster,
  type RabbitmqClusterArgs,
  RedisGroup,
  type RedisGroupArgs,
} from "./components.ts";
