import { stack } from "oncemq/infra";
import topology from "./topology.js";

export default stack(topology);
