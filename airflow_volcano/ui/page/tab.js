const REFRESH_MS = 3000;
const FIRST_ROWS = 40;
const LAST_LINES = 4;
const MOST_SQUARES = 2000;
const LAST_HISTORY_ROWS = 8;
const FATES = ["failed", "queued", "starting", "running", "stopped", "succeeded"];
// A deferred task is scheduled and queued again each time that it resumes.
const GOING_ON = ["running", "deferred", "scheduled", "queued"];
const OVER = ["success", "failed", "skipped", "upstream_failed", "removed"];
const REFUSALS = { 403: "You may not read this task, or your session has ended.", 404: "There is no such task instance." };

const choice = { tryNumber: null, fate: null, allRows: false, allLines: false, allHistory: false };
let answer;

const withoutPrefix = (pod, job) => (pod.startsWith(`${job}-`) ? pod.slice(job.length + 1) : pod);

function choose(changes) {
  Object.assign(choice, changes);
  render();
}

function load() {
  const query = choice.tryNumber === null ? "" : `?try_number=${choice.tryNumber}`;
  poll(location.pathname.replace("/volcano/tab/", "/volcano/view/") + query, REFUSALS, (body) => {
    answer = body;
    render();
    // An earlier try never changes. The latest one may be cleared, even when it is over.
    if (choice.tryNumber !== null) return null;
    return OVER.includes(answer.state) ? 5 * REFRESH_MS : REFRESH_MS;
  });
}

// Airflow shows the next task by changing this frame's `src`. The browser would count that as a step of its own, so that
// Back would bring the previous task's job under the present task's header. Replacing the document adds no step.
function stayOutOfHistory() {
  const frame = window.frameElement;
  if (frame) new MutationObserver(() => location.replace(frame.src)).observe(frame, { attributeFilter: ["src"] });
}

function render() {
  if (!answer) return;
  const { view, tries } = answer;
  const pick = (number) => () => {
    choice.tryNumber = number === answer.tries.at(-1).number ? null : number;
    load();
  };
  const buttons = tries.map((t) => toggle(t.number === answer.try_number, pick(t.number), dot(t.state), `Try ${t.number}`));
  fill("tries", ...(tries.length > 1 ? buttons : []));
  $("job").hidden = !view;
  if (!view) return renderNoJob();
  const job = jobOf(view);
  const [tone, word, notice] = headline(job);
  fill("notice", notice);
  fill("title", badge(tone, word), el("h1", null, muted(`${view.namespace}/`), view.name), view.kind !== "Job" && muted(view.kind));
  renderFigures(job);
  renderCause(job);
  renderProgress(job);
  renderCharts(job);
  renderHistory(job);
  renderPods(job);
  renderQueue(job);
  $("queue").classList.toggle("raised", job.waiting);
}

function renderNoJob() {
  const { problem, refusal, gang_setup: setup, state } = answer;
  fill("title", refusal && badge("failed", "Failed"), refusal && el("h1", null, "The task failed before a job was followed"));
  if (problem) return fill("notice", problem);
  if (refusal) return fill("notice", el("pre", null, refusal));
  if (setup) return fill("notice", "This task is part of a pod group, and has no job of its own. The group's wait for its queue is shown in ", taskLink(setup, setup.task_id), ".");
  const over = OVER.includes(state) || state === "up_for_retry" || choice.tryNumber !== null;
  fill("notice", over ? "No Volcano job was recorded for this try." : "This try has no Volcano job so far.");
}

// A view says what was last seen. Only the task's state tells whether that still holds.
function jobOf(view) {
  const judged = view.succeeded !== null;
  const goesOn = GOING_ON.includes(answer.state);
  const live = goesOn && !judged;
  // These two fields are stored under other names.
  const pods = view.seats.map((pod) => ({ ...pod, runs: pod.lives }));
  const runs = pods.flatMap((pod) => pod.runs);
  const lastExit = runs.length && runs.every((run) => run.ended) && Math.max(...runs.map((run) => run.ended));
  return {
    ...view,
    pods,
    runs,
    judged,
    goesOn,
    live,
    waiting: live && (view.shards ? !view.fates.running : Boolean(view.fates.queued) || !runs.length),
    // The engine stops the pods that are still up when it stops following them.
    fateOf: (fate) => (fate === "killed" || (!live && ["queued", "starting", "running"].includes(fate)) ? "stopped" : fate),
    start: view.created ?? view.seen,
    end: live ? Math.max(answer.now, view.seen) : judged ? lastExit || view.seen : Math.max(answer.ended ?? 0, view.seen),
  };
}

function headline(job) {
  if (job.live) return ["running", job.phase || "Submitted"];
  if (job.succeeded) return ["succeeded", "Succeeded"];
  if (!job.judged) return ["stopped", "Stopped", "The task ended before its job had succeeded or failed. The task's log says whether the job was removed."];
  if (job.goesOn) return ["warning", "Job ended", "This job has ended, but the task has not. If the task can recover, the gang runs again. If it holds its pods, the log says for how long."];
  return ["failed", "Failed"];
}

const since = (job, time) => (time ? Math.max(job.end - time, 0) : 0);

// For a view that was stored without the try's history.
function totalsFromPods(job) {
  const placed = Math.min(job.end, ...job.runs.map((run) => run.scheduled ?? Infinity));
  return { queue_wait_seconds: placed - job.start, run_seconds: job.end - placed, down_seconds: 0, restarts: job.restarts };
}

function renderFigures(job) {
  const totals = job.totals ?? totalsFromPods(job);
  const ran = totals.run_seconds + since(job, totals.running_since);
  const down = job.history.reduce((sum, row) => sum + since(job, row.still_down && row.at), totals.down_seconds);
  const figures = {
    Queue: job.queue,
    Fallback: job.history.at(-1)?.fallback && count(job.history.at(-1).fallback),
    "Jobs ahead": job.live && job.place && `${job.place.ahead ? count(job.place.ahead) : "none"} (estimate)`,
    Shards: job.shards && `${count(job.shards.total)}, ${count(job.size)} at a time`,
    Pods: job.shards ? null : job.min_available < job.size ? `${count(job.size)}, at least ${count(job.min_available)}` : count(job.size),
    "Queue wait": duration(totals.queue_wait_seconds + since(job, totals.waiting_since)),
    "Run time": ran || job.runs.some((run) => run.scheduled) ? duration(ran) : "–",
    Restarts: totals.restarts && count(totals.restarts),
    Recoveries: totals.recoveries && count(totals.recoveries),
    "Time lost": down && duration(down),
  };
  const figure = ([name, value]) => value && el("div", null, el("dt", null, name), el("dd", null, value));
  fill("figures", ...Object.entries(figures).map(figure));
}

function renderCause({ cause, succeeded, judged, live, goesOn, pods, size }) {
  if (!cause) return fill("cause");
  const outdated = !judged && !live;
  const tone = outdated ? "stopped" : succeeded === false && !goesOn ? "failed" : judged || cause.severity !== "waiting" ? "warning" : "waiting";
  const rank = succeeded === false && size > 1 ? pods.find((pod) => pod.runs.some((run) => run.failed_first))?.rank : null;
  const advise = live || (judged && !goesOn);
  fill(
    "cause",
    el(
      "div",
      { className: tone },
      outdated && el("p", { className: "muted" }, "The last report before the task ended:"),
      el("p", null, el("strong", null, Number.isInteger(rank) && `Rank ${rank} failed first. `, cause.summary), el("code", null, cause.code)),
      !outdated && cause.details.length && el("pre", null, ...folded(cause.details)),
      advise && cause.remedy && el("p", null, el("strong", null, "What to try: "), cause.remedy),
    ),
  );
}

function renderHistory(job) {
  $("history").hidden = job.history.length < 2;
  const outcome = (row) => {
    if (row.code) return [dot({ completed: "succeeded", withdrawn: "stopped" }[row.code] ?? "failed"), row.code, row.exit_code && muted(`exit ${row.exit_code}`)];
    if (row.restart) return [dot("stopped"), "cause unknown"];
    return job.live ? [dot(job.waiting ? "queued" : "running"), job.waiting ? "waiting" : "running"] : [dot("stopped"), "stopped"];
  };
  const lost = (row) => (row.still_down ? duration(since(job, row.at)) + (job.live ? " so far" : "") : "down_seconds" in row ? duration(row.down_seconds) : "–");
  const line = (row) =>
    el(
      "tr",
      null,
      el("td", { title: row.name }, `Job ${row.job}`, row.restart && muted(`↻ restart ${row.restart}`), row.round && muted(`↻ in place ${row.round}`), row.fallback && muted(`fallback ${row.fallback}`)),
      el("td", null, ...outcome(row)),
      el("td", { title: row.pod ?? "" }, row.pod ? withoutPrefix(row.pod, row.name) : "–"),
      el("td", { title: row.node ?? "" }, row.node || "–"),
      el("td", null, row.at ? moment(row.at) : "–"),
      el("td", { className: "number" }, "run_seconds" in row ? duration(row.run_seconds) : "–"),
      el("td", { className: "number" }, lost(row)),
    );
  const shown = choice.allHistory ? job.history : job.history.slice(-LAST_HISTORY_ROWS);
  const leftOut = (job.totals?.jobs ?? 0) + (job.totals?.restarts ?? 0) - job.history.length;
  fill("jobs", ...shown.map(line));
  fill(
    "earlier",
    shown.length < job.history.length && el("button", { onclick: () => choose({ allHistory: true }) }, `Show all ${count(job.history.length)}`),
    leftOut > 0 && muted(`${count(leftOut)} earlier jobs and restarts are not listed. The figures above include them.`),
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
  $("gang").hidden = !job.pods.length;
  const fateOf = (pod) => job.fateOf(pod.runs.at(-1).fate);
  const first = (pod) => pod.runs.some((run) => run.failed_first);
  const short = (pod) => withoutPrefix(pod.name, job.name);

  const counts = {};
  for (const [fate, number] of Object.entries(job.fates)) counts[job.fateOf(fate)] = (counts[job.fateOf(fate)] ?? 0) + number;
  if (!counts[choice.fate]) choice.fate = null;
  const filter = (fate) => toggle(choice.fate === fate, () => choose({ fate: choice.fate === fate ? null : fate }), dot(fate), `${count(counts[fate])} ${fate}`);
  fill("fates", ...FATES.filter((fate) => counts[fate]).map(filter));

  const inOrder = [...job.pods].sort((a, b) => a.role.localeCompare(b.role) || a.index - b.index);
  const large = inOrder.length > FIRST_ROWS;
  const square = (pod) =>
    el("span", { className: `${fateOf(pod)} ${first(pod) ? "first" : ""}`, title: `${short(pod)}: ${fateOf(pod)}`, onclick: () => search(pod.name) });
  fill("map", ...(job.shards ? shardSquares(job) : large ? inOrder.map(square) : []));

  const words = $("search").value.trim().toLowerCase();
  const named = inOrder.filter((pod) => pod.name === words);
  const found = named.length ? named : inOrder.filter((pod) => [pod.name, ...pod.runs.map((run) => run.node ?? "")].some((text) => text.includes(words)));
  const matching = found.filter((pod) => !choice.fate || fateOf(pod) === choice.fate);
  // In a large gang, the pods that need a look must not lie below the fold.
  const urgency = (pod) => (first(pod) ? -1 : 2 * FATES.indexOf(fateOf(pod)) + !(isIdle(pod.use) || pod.use?.is_nearly_full || pod.runs.some((run) => run.restarts || run.reason)));
  if (large || job.shards) matching.sort((a, b) => urgency(a) - urgency(b));
  const shown = choice.allRows ? matching : matching.slice(0, FIRST_ROWS);

  const measured = job.live && job.pods.some((pod) => pod.use);
  $("use").hidden = !measured;
  const row = (pod) => {
    const run = pod.runs.at(-1);
    const restarts = pod.runs.reduce((sum, each) => sum + (each.restarts ?? 0), pod.runs.length - 1);
    return el(
      "tr",
      { className: first(pod) ? "first" : "" },
      el("td", { title: pod.name }, short(pod), Number.isInteger(pod.rank) && muted(`rank ${pod.rank}`), first(pod) && badge("failed", "failed first")),
      el("td", null, dot(fateOf(pod)), fateOf(pod), run.reason && muted(run.reason), restarts && muted(`↻ ${restarts}`)),
      el("td", { title: run.node ?? "" }, run.node ?? "–"),
      el("td", { className: "number" }, String(run.exit_code ?? "–")),
      measured && useCell(pod.use),
      el("td", null, el("div", { className: "track" }, ...pod.runs.flatMap((each, at) => timeline(job, each, at || job.shards ? each.created : job.start, pod.runs[at + 1])))),
    );
  };
  const nothing = el("tr", null, el("td", { colSpan: 6, className: "muted" }, "No pod matches."));
  fill("pods", ...(shown.length ? shown.map(row) : [nothing]));
  fill("axis", el("div", null, el("span", null, "Timeline, from submission"), el("span", null, duration(job.end - job.start))));

  const counted = Object.values(counts).reduce((a, b) => a + b, 0);
  fill(
    "more",
    shown.length < matching.length && el("button", { onclick: () => choose({ allRows: true }) }, `Show all ${count(matching.length)}`),
    job.shards && el("span", null, "Of the pods that have ended, only the latest are listed."),
    !job.shards && counted > job.pods.length && el("span", null, `${count(job.pods.length)} of ${count(counted)} pods are listed.`),
    !job.shards && !job.live && counted > 0 && counted < job.size && el("span", null, `Only ${count(counted)} of the job's ${count(job.size)} pods were created or seen by the task.`),
  );
}

// One square for each shard, or for each run of them if there are many. The gravest fate gives a run its colour.
function shardSquares(job) {
  const { total, done_indexes: done, failed_indexes: failed } = job.shards;
  const fates = Array(total).fill("not run");
  for (const pod of job.pods) if (job.live && !pod.runs.at(-1).ended) fates[pod.index] = job.fateOf(pod.runs.at(-1).fate);
  for (const [fate, ranges] of [["succeeded", done], ["failed", failed]])
    for (const [, first, last] of ranges.matchAll(/(\d+)(?:-(\d+))?/g)) fates.fill(fate, Number(first), Number(last ?? first) + 1);
  const width = Math.ceil(total / MOST_SQUARES);
  return Array.from({ length: Math.ceil(total / width) }, (_, square) => {
    const [first, run] = [square * width, fates.slice(square * width, (square + 1) * width)];
    const fate = ["failed", "running", "starting", "queued", "stopped", "not run", "succeeded"].find((each) => run.includes(each));
    const name = run.length > 1 ? `Shards ${first}-${first + run.length - 1}` : `Shard ${first}`;
    return el("span", { className: fate === "not run" ? "unrun" : fate, title: `${name}: ${fate}`, onclick: () => search(`${job.name}-${first}-`) });
  });
}

// Volcano makes no pod until the queue admits the job, so a name's first pod waits from the job's start.
function timeline(job, run, queuedAt, next) {
  const span = Math.max(job.end - job.start, 1);
  const percent = (seconds) => `${(100 * Math.min(Math.max(seconds / span, 0), 1)).toFixed(2)}%`;
  const at = (time) => percent(time - job.start);
  const fate = job.fateOf(run.fate);
  const end = Math.min(run.ended ?? next?.created ?? job.end, job.end);
  const bar = (className, name, from, to) =>
    from && el("span", { className, title: `${name} for ${duration(to - from)}`, style: { left: at(from), width: percent(to - from) } });
  const over = ["succeeded", "failed", "stopped"].includes(fate);
  const ending = `${fate} at ${moment(end)}${run.exit_code ? `, with exit code ${run.exit_code}` : ""}`;
  return [
    bar("queued", "queued", queuedAt, run.scheduled ?? end),
    bar("starting", "starting", run.scheduled, run.started ?? end),
    bar(`ran ${fate}`, "ran", run.started, end),
    run.restarted && el("b", { title: `last of ${run.restarts} restarts`, style: { left: at(run.restarted) } }, "↻"),
    over && el("span", { className: `end ${fate} ${run.failed_first ? "first" : ""}`, title: ending, style: { left: at(end) } }),
  ];
}

function renderQueue(job) {
  const { queue, queue_state: state, shares, seen, live, place } = job;
  // The queue has moved on since a job that has ended.
  if (!live || !(state || place)) return fill("queue");
  const line = (share) => [
    el("span", null, share.resource),
    el("div", { className: "meter" }, el("span", { className: share.fraction >= 0.9 ? "warning" : "running", style: { width: `${100 * Math.min(share.fraction ?? 0, 1)}%` } })),
    el("span", null, share.capability ? `${share.used} of ${share.capability}` : `${share.used}, no limit`),
    muted(share.asked && `this job asks for ${share.asked}`),
  ];
  const when = `${state ? `${state}, as` : "As"} of ${moment(seen)}`;
  fill(
    "queue",
    el("div", { className: "heading" }, el("h2", null, `Queue ${queue}`), muted(when)),
    place && el("p", { id: "place" }, place.text),
    state && el("div", { className: "shares" }, ...(shares.length ? shares.flatMap(line) : [muted("It has no limits, and nothing is allocated.")])),
    place?.holders.length && holders(job),
  );
}

function holders(job) {
  const who = ({ task, name }) => (task ? taskLink(task) : name);
  const line = (holder) =>
    el(
      "tr",
      null,
      el("td", { title: holder.name }, who(holder)),
      el("td", { title: holder.held }, holder.held || "–"),
      el("td", null, holder.phase === "Inqueue" ? "admitted, not running" : holder.phase.toLowerCase()),
      el("td", { className: "number" }, holder.created ? duration(since(job, holder.created)) : "–"),
    );
  const head = el("tr", null, ...["Held by", "Amount", "State"].map((name) => el("th", null, name)), el("th", { className: "number" }, "Age"));
  const more = job.place.holder_count - job.place.holders.length;
  const table = el("table", { id: "holders" }, el("thead", null, head), el("tbody", null, ...job.place.holders.map(line)));
  return el("div", { className: "scrolls" }, table, more > 0 && muted(`${count(more)} more not listed`));
}

function search(words) {
  $("search").value = $("search").value === words ? "" : words;
  choose({ fate: null });
}

followTheme();
stayOutOfHistory();
$("search").oninput = render;
// Airflow stores the chosen time zone there.
addEventListener("storage", render);
load();
