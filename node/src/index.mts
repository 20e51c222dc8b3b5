// Only a re-export, so that ESM and CommonJS users share one set of classes and one state.
import lockspan from "./index.js";

export * from "./index.js";
export default lockspan;
