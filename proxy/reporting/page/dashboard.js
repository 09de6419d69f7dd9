"use strict";
// Names come from clients and tools, so everything enters the page as text nodes. The server computes every figure.
const base = location.origin + location.pathname.replace(/\/dashboard\/?$/, "");
const [main, status, dialog] = ["summary", "status", "conversation"].map((id) => document.getElementById(id));

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...present(children));
  return node;
}
const present = (nodes) => nodes.flat(2).filter(Boolean);
const html = (tag, kind, ...children) => fill(document.createElement(tag), kind ? { class: kind } : {}, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const card = (title, ...children) => html("section", "", html("h2", "", title), ...children);
const note = (text) => html("p", "quiet", text);
const button = (label, onclick) => Object.assign(html("button", "", label), { onclick });

const format = (options) => (value) => (value === null ? "n/a" : value.toLocaleString("en-US", options));
const whole = format({});
const short = format({ notation: "compact", maximumSignificantDigits: 3 });
const tenths = format({ minimumFractionDigits: 1, maximumFractionDigits: 1 });
const percent = format({ style: "percent", minimumFractionDigits: 1 });
const dollars = (value) =>
  format({ style: "currency", currency: "USD", minimumFractionDigits: Math.abs(value) < 1 ? 4 : 2 })(value);
const tone = (value, book) => (book === "estimate" ? "estimated" : value < 0 ? "loss" : value > 0 ? "gain" : "");
const signed = (value, show, book) => html("span", tone(value, book), book === "estimate" && "est. ", show(value));
const interval = ({ mean, margin }, show) => show(mean) + (margin === null ? "" : ` ± ${show(margin)}`);

/** A column is a heading, a function from a row to its cell, and classes: `text`, and `wide` to hide it on phones. */
function table(rows, columns) {
  const head = html("tr", "", columns.map(([heading, , kind]) => html("th", kind, heading)));
  const cell = (content, kind) => Object.assign(html("td", kind, content), typeof content === "string" && { title: content });
  const body = rows.map((row) => html("tr", "", columns.map(([, show, kind]) => cell(show(row), kind))));
  return html("div", "scroll", html("table", "", html("thead", "", head), html("tbody", "", body)));
}

const nameColumn = (heading) => [heading, (row) => row.name || "(none)", "text"];
const savingsColumns = (book) => [
  ["Requests", (row) => whole(row.requests), "wide"],
  ["Direct", (row) => short(row.input_tokens_original), "wide"],
  ["Sent", (row) => short(row.input_tokens_read), "wide"],
  ["Tokens saved", (row) => signed(row.share_saved, percent, row.book ?? book)],
  ["Bill saved", (row) => signed(row.cost_saved, dollars, row.book ?? book)],
];

const legend = (...entries) => html("p", "legend quiet", entries.map(([kind, label]) => html("span", kind, label)));

/** Direct against sent, as a pair of bars for each row. A row with no figures leaves a gap. */
function chart(rows, label, width, isEstimate) {
  const [height, left, top, floor] = [180, 42, 10, 160];
  const most = Math.max(4, ...rows.flatMap((row) => [row.input_tokens_original ?? 0, row.input_tokens_read ?? 0]));
  const unit = 10 ** Math.floor(Math.log10(most / 4));
  const step = unit * [1, 2, 5, 10].find((factor) => 4 * factor * unit >= most);
  const ticks = Math.ceil(most / step);
  const y = (value) => floor - ((floor - top) * value) / (ticks * step);
  const slot = (width - left) / rows.length;
  const bar = Math.min(30, slot * 0.4);
  const every = Math.ceil((8 * label(rows.at(-1)).length + 12) / slot);
  const sent = isEstimate ? "foreseen" : "sent";
  const grid = Array.from({ length: ticks + 1 }, (_, tick) => [
    svg("line", { x1: left, x2: width, y1: y(tick * step), y2: y(tick * step) }),
    svg("text", { x: left - 6, y: y(tick * step) + 4, "text-anchor": "end" }, short(tick * step)),
  ]);
  const bars = rows.map((row, at) => {
    const [x, direct, read] = [left + slot * (at + 0.5), row.input_tokens_original ?? 0, row.input_tokens_read ?? 0];
    const rect = (kind, x, value) => svg("rect", { class: kind, x, width: bar, y: y(value), height: floor - y(value) });
    const hasLabel = at % every === 0 && x + 3 * label(row).length < width;
    return svg("g", {}, svg("title", {}, `${label(row)}: ${whole(direct)} direct, ${whole(read)} sent`),
      rect("direct", x - bar, direct), rect(sent, x, read),
      hasLabel && svg("text", { x, y: height - 4, "text-anchor": "middle" }, label(row)));
  });
  return [
    legend(["direct", "Direct"], [sent, isEstimate ? "Would be sent (estimate)" : "Sent through gistline"]),
    svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Input tokens, direct and sent" }, grid, bars),
  ];
}

function timeChart(overTime, book) {
  const [rows, step] = [overTime[book], overTime.hours * 3600e3];
  const byTime = new Map(rows.map((row) => [Date.parse(row.name), row]));
  const last = Date.parse(rows.at(-1).name);
  const count = Math.min(90, Math.max(12, (last - Date.parse(rows[0].name)) / step + 1));
  const slots = Array.from({ length: count }, (_, at) => last - (count - 1 - at) * step);
  const label = ({ time }) => new Date(time).toISOString().slice(...(overTime.hours === 1 ? [11, 16] : [5, 10]));
  return chart(slots.map((time) => ({ time, ...byTime.get(time) })), label, main.clientWidth - 34, book === "estimate");
}

function tiles({ totals, results, conclusions }) {
  const tile = (title, figure, kind, detail) => card(title, html("p", `figure ${kind}`, figure), note(detail));
  const unpriced = totals.unpriced_requests ? `; ${whole(totals.unpriced_requests)} requests had no price` : "";
  return html("div", "tiles",
    tile("Input tokens saved", percent(totals.share_saved), tone(totals.tokens_saved),
      `${whole(totals.tokens_saved)} of ${whole(totals.input_tokens_original)}`),
    tile("Bill saved", dollars(totals.cost_saved), tone(totals.cost_saved), totals.cost_saved === null
      ? "No price is known. Add one under prices in the config."
      : `${percent(totals.share_of_cost_saved)} of ${dollars(totals.cost_original)}${unpriced}`),
    tile("Conversations", whole(totals.conversations), "",
      `${whole(totals.conversations_with_loss)} with a loss; ${whole(totals.failed_requests)} requests failed`),
    tile("Recall rate", percent(results.recall_rate), "",
      `of ${whole(results.hidden)} hidden results` + (conclusions.due ? `; ${percent(conclusions.usable_rate)} of conclusions usable` : "")));
}

function firstRequest() {
  const request = `curl ${base}/v1/chat/completions \\
  -H "Authorization: Bearer $OPENAI_API_KEY" -H "Content-Type: application/json" \\
  -d '{"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hello"}]}'`;
  return card("No requests yet", html("p", "", "Point your agent at the proxy:"), html("pre", "", `export OPENAI_BASE_URL=${base}/v1`),
    html("p", "", "Or send a first request by hand:"), html("pre", "", request),
    note("This page updates by itself. Savings begin once an agent has made a few searches."));
}

function summary({ real, estimate, spend, recent, over_time }) {
  const period = over_time.hours === 1 ? "hour" : "day";
  const shadow = estimate.totals.requests && card("Shadow mode: an estimate, not part of the savings above",
    table(estimate.by_route, [nameColumn("Route"), ...savingsColumns("estimate")]), timeChart(over_time, "estimate"));
  if (shadow) shadow.className = "estimate";
  return [
    real.totals.requests && [
      tiles(real),
      card(`Input tokens by ${period} (UTC)`, timeChart(over_time, "real")),
      html("div", "pair",
        card("By route", table(real.by_route, [nameColumn("Route"), ...savingsColumns()])),
        card("By model", table(real.by_model, [nameColumn("Model"), ...savingsColumns()]))),
    ],
    shadow,
    recent.length && card("Recent conversations", table(recent, [
      ["Conversation", (row) => button(row.name.slice(0, 8), () => showConversation(row)), "text"],
      ["Last request (UTC)", (row) => new Date(row.last).toISOString().slice(5, 16).replace("T", " "), "text wide"],
      ["Route", (row) => row.route + (row.arm === "live" ? "" : ` (${row.arm})`), "text wide"],
      ["Model", (row) => row.model, "text wide"],
      ...savingsColumns(),
    ])),
    real.control.length && card("Live against control", note("Means per conversation, with 95% intervals."), table(real.control, [
      ["Route", (row) => `${row.route} (${row.arm})`, "text"],
      ["Conversations", (row) => whole(row.conversations), "wide"],
      ["Steps", (row) => interval(row.steps, tenths)],
      ["Real bill", (row) => interval(row.bill, dollars)],
    ])),
    spend.totals.requests && card("Spent on ThinkQE, not part of the savings", table(spend.by_route, [
      nameColumn("Route"),
      ["Requests", (row) => whole(row.requests)],
      ["Input tokens", (row) => short(row.input_tokens_sent), "wide"],
      ["Output tokens", (row) => short(row.output_tokens_added), "wide"],
      ["Cost", (row) => dollars(row.cost_actual)],
      ["Failed requests cost", (row) => dollars(row.cost_of_failed), "wide"],
    ])),
    real.reasons.length && html("div", "pair",
      card("Why nothing was done", table(real.reasons, [
        ["Reason", (row) => row.reason, "text"],
        ["Action", (row) => row.action, "text wide"],
        ["Count", (row) => `${whole(row.count)}\u00a0${row.unit}`],
      ])),
      real.tools_left_alone.length && card("Large results left alone", table(real.tools_left_alone, [
        ["Tool", (row) => row.tool, "text"],
        ["Reason", (row) => row.reason, "text"],
        ["Results", (row) => whole(row.results), "wide"],
        ["Tokens", (row) => short(row.tokens)],
      ]), note("Name a tool in the policy's include_tools to treat its results as prose."))),
  ];
}

/** A hit of an earlier search competes again; it is drawn as sent only if it was admitted late. */
function scores({ turn, decision }) {
  const entries = Object.entries(decision.scores);
  const values = entries.map(([, score]) => score ?? 0);
  const [low, high] = [Math.min(0, ...values), Math.max(...values)];
  const bars = entries.map(([hit, score], at) => {
    const [result, number] = hit.split(".");
    const isOwn = result === decision.result;
    const isSent = isOwn ? !decision.left_out?.includes(Number(number)) : decision.admitted_late?.includes(hit);
    const height = 2 + (46 * (values[at] - low)) / (high - low || 1);
    return svg("g", {}, svg("title", {}, `${hit}: ${score}`),
      svg("rect", { class: isSent ? "sent" : "direct", x: 36 * at + 4, y: 62 - height, width: 28, height }),
      svg("text", { x: 36 * at + 18, y: 59 - height, "text-anchor": "middle" }, values[at].toFixed(Math.abs(values[at]) < 10 ? 2 : 0)),
      svg("text", { x: 36 * at + 18, y: 75, "text-anchor": "middle" }, isOwn ? `#${number}` : "old"));
  });
  return html("div", "", note(`Turn ${turn}, ${decision.tool ?? ""}`), svg("svg", { width: 36 * entries.length, height: 78 }, bars));
}

async function showConversation(row) {
  const title = html("div", "", html("h2", "", `Conversation ${row.name}`), note(`${row.route}, ${row.model}, ${row.arm}`));
  const body = html("div", "", html("header", "", title, button("Close", () => dialog.close())));
  dialog.replaceChildren(body);
  dialog.showModal();
  try {
    const all = JSON.parse(await load(`?conversation=${encodeURIComponent(row.name)}`)).turns;
    const turns = all.filter(({ route, arm }) => route === row.route && arm === row.arm); // routes may share an id
    const decided = turns.flatMap(({ turn, decisions }) => decisions.map((decision) => ({ turn, decision })));
    const scored = decided.filter(({ decision }) => decision.scores);
    body.append(...present([
      turns.length && card("Input tokens by turn", chart(turns, ({ turn }) => String(turn), body.clientWidth - 34, row.book === "estimate")),
      scored.length && card("QRAE's scores for each hit", legend(["sent", "Admitted"], ["direct", "Left out"]),
        html("div", "scores", scored.map(scores))),
      decided.length && card("Decisions, on the turn that they first applied", table(decided, [
        ["Turn", ({ turn }) => String(turn), "text"],
        ["Result", ({ decision }) => decision.result, "text wide"],
        ["Tool", ({ decision }) => decision.tool, "text wide"],
        ["Decision", ({ decision }) => present([decision.action, decision.reason]).join(": "), "text"],
        ["Tokens", ({ decision }) => present([decision.tokens, decision.tokens_sent]).map(whole).join(" → ")],
      ])),
    ]));
  } catch (error) {
    body.append(note(error.message));
  }
}

async function load(query) {
  const response = await fetch(`${base}/dashboard/data${query}`).catch(() => {
    throw new Error("The proxy does not answer.");
  });
  const text = await response.text();
  const problem = response.ok ? JSON.parse(text).problem : text;
  if (problem) throw new Error(problem);
  return text;
}

let shown = "";
function draw() {
  const data = JSON.parse(shown);
  main.replaceChildren(...present(data.records || data.is_reading ? summary(data) : [firstRequest()]));
}

async function refresh() {
  let wait = 3000;
  try {
    if (!document.hidden && !dialog.open) {
      const text = await load("");
      const { records, skipped_lines, is_reading } = JSON.parse(text);
      const skipped = skipped_lines ? `, ${whole(skipped_lines)} unreadable lines skipped` : "";
      status.textContent = `${is_reading ? "Still reading: " : ""}${whole(records)} requests in the log${skipped}`;
      if (is_reading) wait = 0;
      if (text !== shown) {
        shown = text;
        draw();
      }
    }
  } catch (error) {
    status.textContent = error.message;
  }
  setTimeout(refresh, wait);
}

addEventListener("resize", () => shown && draw());
refresh();
