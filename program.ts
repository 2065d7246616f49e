import { stack } from "oncemq/infra";
import topology from "./examples/topology.ts";

export default stack(topology);
