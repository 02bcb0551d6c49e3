// A scripted stand-in for four model APIs, on loopback. It keeps no state: a request that holds
// N tool results after a prompt gets step N of that prompt's script, and after the last step the
// text "done". A request that offers no tools, such as one for a title, always gets text.
import { once } from "node:events";
import http from "node:http";
import { json } from "node:stream/consumers";

/** A tool call. `input` is for a free-form tool. @typedef {{name: string, namespace?: string, args?: object, input?: string}} Step */
/** @typedef {Record<string, unknown>} Fields */
/** The steps for each prompt. @typedef {Record<string, Step[]>} Scripts */
/** The events that answer a request. @typedef {(body: Fields, scripts: Scripts) => (Fields | string)[]} Api */

/** @param {unknown} value @returns {Fields[]} */
const list = (value) => (Array.isArray(value) ? value : []);

/** How many tool results a conversation has in all, and the step that is due.
 * @param {Scripts} scripts @param {Fields[]} history @param {(item: Fields) => unknown} isResult
 * @returns {[number, Step | undefined]} */
function progress(scripts, history, isResult) {
  let [n, due] = [0, /** @type {Step[]} */ ([])];
  for (const item of history) {
    const prompt = Object.keys(scripts).findLast((prompt) => JSON.stringify(item).includes(prompt));
    if (isResult(item)) [n, due] = [n + 1, due.slice(1)];
    else if (item.role === "user" && prompt) due = scripts[prompt];
  }
  return [n, due[0]];
}

/** Each part of each message, with its role. @param {unknown} messages @param {string} key @returns {Fields[]} */
const partsOf = (messages, key) =>
  list(messages).flatMap((m) => (Array.isArray(m[key]) ? m[key].map((part) => ({ ...part, role: m.role })) : [m]));

/** @type {Api} */
function anthropic(body, scripts) {
  const [n, due] = progress(scripts, partsOf(body.messages, "content"), (part) => part.type === "tool_result");
  const step = list(body.tools).length ? due : undefined;
  const usage = { input_tokens: 1, output_tokens: 1 };
  const message = {
    id: `msg_${n}`,
    type: "message",
    role: "assistant",
    model: body.model,
    content: [],
    stop_reason: null,
    usage,
  };
  const [block, delta] = step
    ? [
        { type: "tool_use", id: `toolu_${n}`, name: step.name, input: {} },
        { type: "input_json_delta", partial_json: JSON.stringify(step.args) },
      ]
    : [
        { type: "text", text: "" },
        { type: "text_delta", text: "done" },
      ];
  return [
    { type: "message_start", message },
    { type: "content_block_start", index: 0, content_block: block },
    { type: "content_block_delta", index: 0, delta },
    { type: "content_block_stop", index: 0 },
    { type: "message_delta", delta: { stop_reason: step ? "tool_use" : "end_turn" }, usage },
    { type: "message_stop" },
  ];
}

/** @type {Api} */
function responses(body, scripts) {
  const [n, step] = progress(scripts, list(body.input), (item) => String(item.type).endsWith("_call_output"));
  const call = { id: `item_${n}`, call_id: `call_${n}`, name: step?.name, namespace: step?.namespace };
  const item = !step
    ? { type: "message", id: `msg_${n}`, role: "assistant", content: [{ type: "output_text", text: "done" }] }
    : step.input
      ? { type: "custom_tool_call", ...call, input: step.input }
      : { type: "function_call", ...call, arguments: JSON.stringify(step.args) };
  const usage = { input_tokens: 1, output_tokens: 1, total_tokens: 2 };
  return [
    { type: "response.created", response: { id: `resp_${n}` } },
    { type: "response.output_item.done", output_index: 0, item },
    { type: "response.completed", response: { id: `resp_${n}`, status: "completed", output: [item], usage } },
  ];
}

/** @type {Api} */
function gemini(body, scripts) {
  const [, due] = progress(scripts, partsOf(body.contents, "parts"), (part) => part.functionResponse);
  const step = list(body.tools).length ? due : undefined;
  const parts = [step ? { functionCall: step } : { text: "done" }];
  // The client keeps a summary only if that makes the request smaller.
  const promptTokenCount = JSON.stringify(body).length;
  const usageMetadata = { promptTokenCount, candidatesTokenCount: 1, totalTokenCount: promptTokenCount + 1 };
  return [
    { candidates: [{ index: 0, finishReason: "STOP", content: { role: "model", parts } }], usageMetadata },
  ];
}

/** @type {Api} */
function chat(body, scripts) {
  const [n, due] = progress(scripts, list(body.messages), (m) => m.role === "tool");
  const step = list(body.tools).length ? due : undefined;
  const chunk = { id: `chat_${n}`, object: "chat.completion.chunk", created: 0, model: body.model };
  const call = {
    index: 0,
    id: `call_${n}`,
    type: "function",
    function: { name: step?.name, arguments: JSON.stringify(step?.args) },
  };
  const delta = { role: "assistant", ...(step ? { tool_calls: [call] } : { content: "done" }) };
  const usage = { prompt_tokens: 1, completion_tokens: 1, total_tokens: 2 };
  return [
    { ...chunk, choices: [{ index: 0, delta, finish_reason: null }] },
    { ...chunk, choices: [{ index: 0, delta: {}, finish_reason: step ? "tool_calls" : "stop" }], usage },
    "[DONE]",
  ];
}

/** By how the request's path ends. @type {Record<string, Api>} */
const APIS = {
  "/messages": anthropic,
  "/responses": responses,
  "/chat/completions": chat,
  ":streamGenerateContent": gemini,
};

/** `observe` gets each request that it answers.
 * @param {number} port @param {Scripts} scripts @param {(body: Fields) => void} [observe] */
export async function serve(port, scripts, observe) {
  const server = http.createServer(async (request, response) => {
    const body = /** @type {Fields} */ (await json(request).catch(() => ({})));
    const path = request.method === "POST" ? String(request.url).split("?")[0] : "";
    // Gemini CLI asks for its summary without a stream.
    if (path.endsWith(":generateContent") && JSON.stringify(body).includes("<state_snapshot>")) {
      const content = { role: "model", parts: [{ text: "<state_snapshot>done</state_snapshot>" }] };
      const summary = JSON.stringify({ candidates: [{ content, finishReason: "STOP" }] });
      return void response.writeHead(200, { "content-type": "application/json" }).end(summary);
    }
    const api = Object.entries(APIS).find(([ending]) => path.endsWith(ending))?.[1];
    if (!api) return void response.writeHead(404, { "content-type": "application/json" }).end("{}");
    observe?.(body);
    response.writeHead(200, { "content-type": "text/event-stream" });
    for (const event of api(body, scripts)) {
      if (typeof event !== "string" && event.type) response.write(`event: ${event.type}\n`);
      response.write(`data: ${typeof event === "string" ? event : JSON.stringify(event)}\n\n`);
    }
    response.end();
  });
  await once(server.listen(port, "127.0.0.1"), "listening");
}
