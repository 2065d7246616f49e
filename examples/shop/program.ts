import { stack } from "oncemq/infra";
import topology from "./topology.ts";

export default stack(topology);
