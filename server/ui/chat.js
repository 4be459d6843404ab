// The chat box. A model without a chat template continues one text instead.
import { curlLine, postForEvents } from "./api.js";
import { byId, html, problem, show } from "./dom.js";
import { countText, timeText } from "./format.js";

const USUAL_CONTINUATION = 64; // tokens; the route's own default is hardly a sentence
const SHORTEST_TIMED_MS = 50;
const NEAR_THE_END_PX = 40;

const numberIn = (id) => (byId(id).value ? byId(id).valueAsNumber : undefined);

function endingText({ reason, usage }, context) {
  if (reason !== "length") return "ended by the model";
  return usage.total_tokens >= context ? "the context is full" : "cut at max tokens";
}

// The wait for the prompt is left out, unless the reply came all at once.
function speedText({ usage, startedAt, firstAt = startedAt, endedAt }) {
  const count = usage.completion_tokens;
  const isTimed = count > 1 && endedAt - firstAt >= SHORTEST_TIMED_MS;
  const [tokens, since] = isTimed ? [count - 1, firstAt] : [count, startedAt];
  const speed = (1000 * tokens) / (endedAt - since);
  return `${speed.toFixed(speed < 10 ? 1 : 0)} tokens/s`;
}

function summaryText(reply, context) {
  return [
    countText(reply.usage.completion_tokens, "token"),
    speedText(reply),
    reply.firstAt && `first after ${timeText(1000 * (reply.firstAt - reply.startedAt))}`,
    endingText(reply, context),
  ]
    .filter(Boolean)
    .join(" · ");
}

export class Chat {
  #model;
  #messages = [];
  #running = null; // the AbortController of the reply that is coming

  constructor() {
    byId("chat").addEventListener("submit", (event) => {
      event.preventDefault();
      if (!this.#running) this.#send();
    });
    // The browser cannot point at a wrong field that is folded away.
    byId("chat").addEventListener("invalid", () => (byId("chat-settings").open = true), true);
    byId("message").addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      byId("chat").requestSubmit();
    });
    byId("chat").addEventListener("keydown", ({ key }) => {
      if (key === "Escape") this.#running?.abort();
    });
    byId("stop").addEventListener("click", () => this.#running?.abort());
    byId("new-chat").addEventListener("click", () => {
      this.#clear();
      byId("message").focus();
    });
  }

  get #hasTemplate() {
    return this.#model.generation.chat;
  }

  open(model) {
    this.#model = model;
    this.#clear();
    if (!model.generation) return;
    const { chat, context } = model.generation;
    byId("conversation").classList.toggle("continued", !chat);
    byId("conversation").dataset.hint = chat
      ? `Say something to ${model.name}.`
      : `${model.name} has no chat template, so it continues a text. Enter alone asks for more.`;
    byId("message").placeholder = `${chat ? "A message" : "Some text"}; Enter sends`;
    byId("system").parentElement.hidden = !chat;
    byId("max-tokens").value = chat ? "" : Math.min(USUAL_CONTINUATION, Math.ceil(context / 2));
    show(byId("new-chat"), chat ? "New chat" : "New text");
  }

  #clear() {
    this.#running?.abort();
    this.#setRunning(null);
    this.#messages = [];
    for (const id of ["conversation", "chat-status", "chat-curl"]) show(byId(id));
    byId("chat-curl").parentElement.hidden = true;
  }

  #setRunning(controller) {
    this.#running = controller;
    if (document.activeElement.matches("#send, #stop")) byId("message").focus();
    byId("send").hidden = Boolean(controller);
    byId("stop").hidden = !controller;
    // A screen reader then reads a reply once it is whole.
    byId("conversation").setAttribute("aria-busy", Boolean(controller));
  }

  #request(content) {
    const messages = [...this.#messages, { role: "user", content }];
    const system = byId("system").value.toWellFormed();
    const input = this.#hasTemplate
      ? { messages: system ? [{ role: "system", content: system }, ...messages] : messages }
      : { prompt: messages.map((message) => message.content).join("") };
    const options = { temperature: numberIn("temperature"), max_tokens: numberIn("max-tokens") };
    const path = this.#hasTemplate ? "v1/chat/completions" : "v1/completions";
    return [path, { model: this.#model.name, ...input, ...options }];
  }

  #addTurn(role, text) {
    const speaker = role === "user" ? "You" : this.#model.name;
    const turn = html(
      "div",
      { class: `turn ${role}` },
      this.#hasTemplate && html("h4", {}, speaker),
      html("p", { dir: "auto" }, text),
    );
    byId("conversation").append(turn);
    byId("conversation").scrollTop = byId("conversation").scrollHeight;
    return turn;
  }

  // The view follows the text, unless the user has scrolled up to read.
  #following(change) {
    const log = byId("conversation");
    const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < NEAR_THE_END_PX;
    change();
    if (isAtEnd) log.scrollTop = log.scrollHeight;
  }

  async #receive(path, request, text, signal) {
    const reply = { startedAt: performance.now() };
    const body = { ...request, stream: true, stream_options: { include_usage: true } };
    for await (const { choices, usage } of postForEvents(path, body, signal)) {
      const piece = choices[0]?.delta?.content ?? choices[0]?.text;
      if (piece) {
        reply.firstAt ??= performance.now();
        this.#following(() => text.appendData(piece));
      }
      reply.reason ??= choices[0]?.finish_reason;
      reply.usage ??= usage;
    }
    return summaryText({ ...reply, endedAt: performance.now() }, this.#model.generation.context);
  }

  async #send() {
    const content = byId("message").value.toWellFormed();
    if (this.#hasTemplate ? !content.trim() : !content && !this.#messages.length) return;
    const [path, request] = this.#request(content);
    const controller = new AbortController();
    const text = new Text();
    this.#setRunning(controller);
    byId("message").value = "";
    show(byId("chat-status"), "Writing…");
    show(byId("chat-curl"), curlLine(path, ["-d", JSON.stringify(request)]));
    byId("chat-curl").parentElement.hidden = false;
    const turns = [this.#addTurn("user", content), this.#addTurn("assistant", text)];

    let hasFailed = false;
    const status = await this.#receive(path, request, text, controller.signal).catch((error) => {
      hasFailed = true;
      return controller.signal.aborted ? "Stopped" : problem(error);
    });
    if (this.#running !== controller) return;
    this.#setRunning(null);
    this.#following(() => show(byId("chat-status"), status));
    if (hasFailed && !text.data) {
      // Templates want turns to alternate, so a message without an answer goes back to be edited.
      for (const turn of turns) turn.remove();
      byId("message").value = [content, byId("message").value].filter(Boolean).join("\n");
    } else {
      this.#messages.push({ role: "user", content }, { role: "assistant", content: text.data });
    }
  }
}
