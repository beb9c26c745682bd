// Text reaches the page only through `el` and `textContent`, so nothing that a pod prints becomes markup.

const REFRESH_MS = 3000;
const FIRST_ROWS = 40;
const LAST_LINES = 4;
const FATES = ["failed", "queued", "starting", "running", "stopped", "succeeded"];
const FOLLOWED = ["running", "deferred"];
const OVER = ["success", "failed", "skipped", "upstream_failed", "removed"];

const choice = { tryNumber: null, fate: null, allRows: false, allLines: false };
let answer, timer, requests = 0;

const $ = (id) => document.getElementById(id);

function el(tag, properties, ...children) {
  const { style, ...rest } = properties ?? {};
  const node = Object.assign(document.createElement(tag), rest);
  Object.assign(node.style, style);
  node.append(...children.filter(Boolean));
  return node;
}

// What hasn't changed is left alone, so that a refresh keeps the selection, the focus and tooltips.
function fill(id, ...children) {
  const fresh = el("div", null, ...children);
  const before = $(id).childNodes;
  const same = before.length === fresh.childNodes.length && [...before].every((n, i) => n.isEqualNode(fresh.childNodes[i]));
  if (!same) $(id).replaceChildren(...fresh.childNodes);
}

const dot = (tone) => el("i", { className: tone });
const muted = (text) => el("span", { className: "muted" }, text);
const badge = (tone, text) => el("span", { className: `badge ${tone}` }, text);
const count = (number) => number.toLocaleString("en");
const toggle = (pressed, onclick, ...label) => el("button", { ariaPressed: String(pressed), onclick }, ...label);

function duration(seconds) {
  const s = Math.max(Math.round(seconds), 0);
  if (s < 60) return `${s} s`;
  if (s < 3600) return `${Math.floor(s / 60)} min ${s % 60} s`;
  if (s < 86400) return `${Math.floor(s / 3600)} h ${Math.floor((s % 3600) / 60)} min`;
  return `${Math.floor(s / 86400)} d ${Math.floor((s % 86400) / 3600)} h`;
}

function choose(changes) {
  Object.assign(choice, changes);
  render();
}

async function refresh() {
  clearTimeout(timer);
  const request = ++requests;
  const query = choice.tryNumber === null ? "" : `?try_number=${choice.tryNumber}`;
  // Airflow 3.1.0 keeps its login here. Later ones use a cookie.
  const token = localStorage.getItem("token");
  const url = location.pathname.replace("/volcano/tab/", "/volcano/view/") + query;
  let pause = 5 * REFRESH_MS;
  try {
    let response = await fetch(url);
    if (response.status === 401 && token) response = await fetch(url, { headers: { Authorization: `Bearer ${token}` } });
    if (!response.ok) throw new Error(refusal(response.status));
    const body = await response.json();
    if (request !== requests) return;
    answer = body;
    render();
    // An earlier try never changes. The latest one may be cleared, even when it is over.
    if (choice.tryNumber !== null) return;
    if (!OVER.includes(answer.state)) pause = REFRESH_MS;
  } catch (error) {
    if (request !== requests) return;
    fill("notice", error instanceof TypeError ? "Airflow doesn't answer. Trying again." : error.message);
  }
  timer = setTimeout(() => (document.hidden ? document.addEventListener("visibilitychange", refresh, { once: true }) : refresh()), pause);
}

function refusal(status) {
  if (status === 401) return "Your session has ended. Reload the page to log in.";
  if (status === 403) return "You may not read this task, or your session has ended.";
  if (status === 404) return "There is no such task instance.";
  return `Airflow answered with status ${status}. Trying again.`;
}

function render() {
  const { view, state, tries } = answer;
  const pick = (number) => () => {
    choice.tryNumber = number === answer.tries.at(-1).number ? null : number;
    refresh();
  };
  const buttons = tries.map((t) => toggle(t.number === answer.try_number, pick(t.number), dot(t.state), `Try ${t.number}`));
  fill("tries", ...(tries.length > 1 ? buttons : []));
  $("job").hidden = !view;
  if (!view) {
    fill("title");
    fill("notice", answer.problem ?? (OVER.includes(state) || choice.tryNumber !== null ? "This try followed no Volcano job." : "This try follows no Volcano job so far."));
    return;
  }
  const judged = view.succeeded !== null;
  const live = !judged && FOLLOWED.includes(state);
  const lives = view.seats.flatMap((seat) => seat.lives);
  const lastExit = lives.length && lives.every((life) => life.ended) && Math.max(...lives.map((life) => life.ended));
  const job = {
    ...view,
    live,
    lives,
    // The engine stops the pods that are still up at the verdict.
    fateOf: (fate) => (fate === "killed" || (judged && ["queued", "starting", "running"].includes(fate)) ? "stopped" : fate),
    start: view.created ?? view.seen,
    end: live ? Math.max(answer.now, view.seen) : judged ? lastExit || view.seen : Math.max(answer.ended ?? 0, view.seen),
  };
  fill("notice", !judged && !live && "The task ended before its job had a verdict. This is what was last seen.");
  const tone = judged ? (view.succeeded ? "succeeded" : "failed") : live ? "running" : "stopped";
  const word = judged ? (view.succeeded ? "Succeeded" : "Failed") : view.phase;
  fill("title", badge(tone, word), el("h1", null, muted(`${view.namespace}/`), view.name), view.kind !== "Job" && muted(view.kind));
  renderFigures(job);
  renderCause(job);
  renderPods(job);
  renderQueue(job);
  $("queue").classList.toggle("raised", Boolean(job.fates.queued));
}

function renderFigures(job) {
  const placed = Math.min(...job.lives.map((life) => life.scheduled ?? Infinity));
  const gang = job.min_available < job.size ? `${count(job.size)}, at least ${count(job.min_available)}` : count(job.size);
  const figures = {
    [job.live ? "Phase" : "Last phase"]: job.phase,
    Queue: job.queue,
    Pods: gang,
    "Queue wait": duration(Math.min(placed, job.end) - job.start),
    "Run time": placed === Infinity ? "–" : duration(job.end - placed),
    "Job restarts": count(job.restarts),
  };
  fill("figures", ...Object.entries(figures).map(([name, value]) => el("div", null, el("dt", null, name), el("dd", null, value))));
}

function renderCause({ cause, succeeded }) {
  if (!cause) return fill("cause");
  const tone = succeeded === false ? "failed" : succeeded || cause.severity !== "waiting" ? "warning" : "waiting";
  fill(
    "cause",
    el(
      "div",
      { className: tone },
      el("p", null, el("strong", null, cause.summary), el("code", null, cause.code)),
      cause.details.length && el("pre", null, ...folded(cause.details)),
      cause.remedy && el("p", null, el("strong", null, "What to try: "), cause.remedy),
    ),
  );
}

// Of a pod's quoted output, the end says what happened.
function folded(details) {
  const early = details.flatMap((line, at) => (line.startsWith("  |") ? [at] : [])).slice(0, -LAST_LINES);
  if (choice.allLines || early.length < 2) return [details.join("\n")];
  const unfold = el("button", { onclick: () => choose({ allLines: true }) }, `${early.length} earlier lines`);
  return [`${details.slice(0, early[0]).join("\n")} `, unfold, `\n${details.slice(early.at(-1) + 1).join("\n")}`];
}

function renderPods(job) {
  $("gang").hidden = !job.seats.length;
  const fateOf = (seat) => job.fateOf(seat.lives.at(-1).fate);
  const first = (seat) => seat.lives.some((life) => life.failed_first);
  const short = (seat) => (seat.name.startsWith(`${job.name}-`) ? seat.name.slice(job.name.length + 1) : seat.name);

  const counts = {};
  for (const [fate, number] of Object.entries(job.fates)) counts[job.fateOf(fate)] = (counts[job.fateOf(fate)] ?? 0) + number;
  if (!counts[choice.fate]) choice.fate = null;
  const filter = (fate) => toggle(choice.fate === fate, () => choose({ fate: choice.fate === fate ? null : fate }), dot(fate), `${count(counts[fate])} ${fate}`);
  fill("fates", ...FATES.filter((fate) => counts[fate]).map(filter));

  const inOrder = [...job.seats].sort((a, b) => a.role.localeCompare(b.role) || a.index - b.index);
  const large = inOrder.length > FIRST_ROWS;
  const square = (seat) =>
    el("span", { className: `${fateOf(seat)} ${first(seat) ? "first" : ""}`, title: `${short(seat)}: ${fateOf(seat)}`, onclick: () => search(seat.name) });
  fill("map", ...(large ? inOrder.map(square) : []));

  const words = $("search").value.trim().toLowerCase();
  const named = inOrder.filter((seat) => seat.name === words);
  const found = named.length ? named : inOrder.filter((seat) => [seat.name, ...seat.lives.map((life) => life.node ?? "")].some((text) => text.includes(words)));
  const matching = found.filter((seat) => !choice.fate || fateOf(seat) === choice.fate);
  // In a large gang, the pods that need a look must not lie below the fold.
  const urgency = (seat) => (first(seat) ? -1 : 2 * FATES.indexOf(fateOf(seat)) + !seat.lives.some((life) => life.restarts || life.reason));
  if (large) matching.sort((a, b) => urgency(a) - urgency(b));
  const shown = choice.allRows ? matching : matching.slice(0, FIRST_ROWS);

  const row = (seat) => {
    const life = seat.lives.at(-1);
    const restarts = seat.lives.reduce((sum, each) => sum + (each.restarts ?? 0), seat.lives.length - 1);
    return el(
      "tr",
      { className: first(seat) ? "first" : "" },
      el("td", { title: seat.name }, short(seat), first(seat) && badge("failed", "failed first")),
      el("td", null, dot(fateOf(seat)), fateOf(seat), life.reason && muted(life.reason), restarts && muted(`↻ ${restarts}`)),
      el("td", { title: life.node ?? "" }, life.node ?? "–"),
      el("td", { className: "number" }, String(life.exit_code ?? "–")),
      el("td", null, el("div", { className: "track" }, ...seat.lives.flatMap((each, at) => timeline(job, each, at ? each.created : job.start, seat.lives[at + 1])))),
    );
  };
  const nothing = el("tr", null, el("td", { colSpan: 5, className: "muted" }, "No pod matches."));
  fill("pods", ...(shown.length ? shown.map(row) : [nothing]));
  fill("axis", el("div", null, el("span", null, "Timeline, from submission"), el("span", null, duration(job.end - job.start))));

  const counted = Object.values(counts).reduce((a, b) => a + b, 0);
  fill(
    "more",
    shown.length < matching.length && el("button", { onclick: () => choose({ allRows: true }) }, `Show all ${count(matching.length)}`),
    counted > job.seats.length && el("span", null, `${count(job.seats.length)} of ${count(counted)} pods are listed.`),
    !job.live && counted > 0 && counted < job.size && el("span", null, `${count(counted)} of ${count(job.size)} pods were seen.`),
  );
}

// Volcano makes no pod until the queue admits the job, so a name's first pod waits from the job's start.
function timeline(job, life, since, next) {
  const span = Math.max(job.end - job.start, 1);
  const percent = (seconds) => `${(100 * Math.min(Math.max(seconds / span, 0), 1)).toFixed(2)}%`;
  const at = (time) => percent(time - job.start);
  const fate = job.fateOf(life.fate);
  const end = Math.min(life.ended ?? next?.created ?? job.end, job.end);
  const bar = (className, name, from, to) =>
    from && el("span", { className, title: `${name} for ${duration(to - from)}`, style: { left: at(from), width: percent(to - from) } });
  const over = ["succeeded", "failed", "stopped"].includes(fate);
  const ending = `${fate} at ${new Date(end * 1000).toLocaleString()}${life.exit_code ? `, with exit code ${life.exit_code}` : ""}`;
  return [
    bar("queued", "queued", since, life.scheduled ?? end),
    bar("starting", "starting", life.scheduled, life.started ?? end),
    bar(`ran ${fate}`, "ran", life.started, end),
    life.restarted && el("b", { title: `last of ${life.restarts} restarts`, style: { left: at(life.restarted) } }, "↻"),
    over && el("span", { className: `end ${fate} ${life.failed_first ? "first" : ""}`, title: ending, style: { left: at(end) } }),
  ];
}

function renderQueue({ queue, queue_state: state, shares, seen }) {
  const line = (share) => [
    el("span", null, share.resource),
    el("div", { className: "meter" }, el("span", { className: share.fraction >= 0.9 ? "warning" : "running", style: { width: `${100 * Math.min(share.fraction ?? 0, 1)}%` } })),
    el("span", null, share.capability ? `${share.used} of ${share.capability}` : `${share.used}, no limit`),
    muted(share.asked && `this job needs ${share.asked}`),
  ];
  const when = `${state}, as of ${new Date(seen * 1000).toLocaleString()}`;
  fill(
    "queue",
    el("div", { className: "heading" }, el("h2", null, `Queue ${queue}`), muted(state ? when : "It was not read.")),
    state && el("div", { className: "shares" }, ...(shares.length ? shares.flatMap(line) : [muted("It has no limits, and nothing is allocated.")])),
  );
}

function search(words) {
  $("search").value = $("search").value === words ? "" : words;
  choose({ fate: null });
}

function followTheme() {
  const airflow = window.frameElement?.ownerDocument.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const apply = () => document.documentElement.classList.toggle("dark", airflow ? airflow.classList.contains("dark") : system.matches);
  if (airflow) new MutationObserver(apply).observe(airflow, { attributeFilter: ["class"] });
  system.onchange = apply;
  apply();
}

followTheme();
$("search").oninput = render;
refresh();
