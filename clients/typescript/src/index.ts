export * from "./commands.js";
export { IncompleteError, LeftoffError } from "./errors.js";
export { programPath, type Settings } from "./process.js";
export type * from "./types.js";
