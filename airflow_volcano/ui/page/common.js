// What the tab and the page share. Text reaches them only through `el`, so no name or log line becomes markup.

// Airflow may be served under a path prefix.
const AIRFLOW = location.pathname.replace(/\/volcano(\/tab\/.*|-overview\/page)$/, "");

const UNITS = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];
const SLOW_MS = 10000;
const GIVE_UP_MS = 60000;
const RETRY_MS = 5000;
const LOGGED_OUT = "Your session has ended. Reload the page to log in.";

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
  update($(id), el("div", null, ...children));
}

function update(shown, fresh) {
  const [before, after] = [[...shown.childNodes], [...fresh.childNodes]];
  if (before.length !== after.length) return shown.replaceChildren(...after);
  before.forEach((node, at) => {
    if (node.isEqualNode(after[at])) return;
    // An element with a handler is replaced whole, since its handler may differ too.
    const sameElement = node.nodeType === Node.ELEMENT_NODE && !node.onclick && node.cloneNode().isEqualNode(after[at].cloneNode());
    if (sameElement) update(node, after[at]);
    else node.replaceWith(after[at]);
  });
}

const dot = (tone) => el("i", { className: tone });
const muted = (text) => el("span", { className: "muted" }, text);
const badge = (tone, text) => el("span", { className: `badge ${tone}` }, text);
const count = (number) => number.toLocaleString("en");
const toggle = (pressed, onclick, ...label) => el("button", { ariaPressed: String(pressed), onclick }, ...label);

const stepText = ({ step, total, of_shards: ofShards }) =>
  ofShards ? `${count(step)} of ${count(total)} shards done` : `Step ${count(step)}${total ? ` of ${count(total)}` : ""}`;
const shareDone = ({ step, total }) => `${Math.floor((100 * step) / total)}%`;

function progressBar({ step, total }, tone) {
  const about = { className: "meter", role: "progressbar", ariaLabel: "Steps", ariaValueNow: String(step), ariaValueMax: String(total) };
  return el("div", about, el("span", { className: tone, style: { width: `${((100 * step) / total).toFixed(1)}%` } }));
}

// The same text as `duration` in diagnosis/wording.py gives.
function duration(seconds) {
  const s = Math.max(Math.round(seconds), 0);
  if (s < 120) return `${s} s`;
  const at = UNITS.findIndex(([, size]) => s >= size);
  const [[large, largeSize], [small, smallSize]] = UNITS.slice(at);
  const rest = Math.floor((s % largeSize) / smallSize);
  return `${Math.floor(s / largeSize)} ${large}${rest ? ` ${rest} ${small}` : ""}`;
}

// In the form and the time zone of Airflow's own pages. They use the browser's zone until the user chooses one.
function moment(seconds) {
  const date = new Date(seconds * 1000);
  const timeZone = JSON.parse(localStorage.getItem("timezone")) || undefined;
  const zone = new Intl.DateTimeFormat("en", { timeZone, timeZoneName: "short" }).formatToParts(date).at(-1).value;
  // Swedish writes 2026-01-31 14:05:00.
  return `${date.toLocaleString("sv", { timeZone })} ${zone}`;
}

// Airflow's frame may not load another page into the window, so Airflow's own router is asked to go there.
function link(path, text, title = "") {
  const onclick = (event) => {
    if (!window.frameElement || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    parent.history.pushState(null, "", AIRFLOW + path);
    parent.dispatchEvent(new PopStateEvent("popstate"));
  };
  return el("a", { id: path, href: AIRFLOW + path, title, onclick }, text);
}

function taskLink({ dag_id, task_id, run_id, map_index }, text) {
  const [dag, run, task] = [dag_id, run_id, task_id].map(encodeURIComponent);
  const [mapped, index] = map_index < 0 ? ["", ""] : [`/mapped/${map_index}`, ` [${map_index}]`];
  return link(`/dags/${dag}/runs/${run}/tasks/${task}${mapped}/plugin/volcano`, text ?? `${dag_id}/${task_id}${index}`, `Run ${run_id}`);
}

function followTheme() {
  const airflow = window.frameElement?.ownerDocument.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const apply = () => document.documentElement.classList.toggle("dark", airflow ? airflow.classList.contains("dark") : system.matches);
  if (airflow) new MutationObserver(apply).observe(airflow, { attributeFilter: ["class"] });
  system.onchange = apply;
  apply();
}

// A page in the background asks for nothing.
const later = (action, ms) => setTimeout(() => (document.hidden ? document.addEventListener("visibilitychange", action, { once: true }) : action()), ms);

let polls = 0;

// Keeps asking for `url`, until the next call. `show` takes each answer, and returns how long to pause, or null to stop.
function poll(url, refusals, show) {
  const number = ++polls;
  let answeredAt;
  const warn = (text) => {
    if (number !== polls) return;
    fill("warning", text, answeredAt && ` What you see is from ${moment(answeredAt)}.`);
    if (!answeredAt) fill("notice");
  };
  const round = async () => {
    if (number !== polls) return;
    const request = new AbortController();
    const timers = [setTimeout(warn, SLOW_MS, "Airflow is slow to answer. Still waiting."), setTimeout(() => request.abort(), GIVE_UP_MS)];
    let pause = RETRY_MS;
    try {
      const response = await fetch(url, { signal: request.signal });
      const body = response.ok && (await response.json());
      if (number !== polls) return;
      if (body) {
        pause = show(body);
        answeredAt = Date.now() / 1000;
        fill("warning");
      } else {
        warn({ 401: LOGGED_OUT, ...refusals }[response.status] ?? `Airflow answered with error ${response.status}. The API server's log has the cause. Trying again.`);
      }
    } catch (error) {
      console.error(error);
      warn("Airflow doesn't answer. Trying again.");
    } finally {
      timers.forEach(clearTimeout);
    }
    if (pause !== null) later(round, pause);
  };
  round();
}
