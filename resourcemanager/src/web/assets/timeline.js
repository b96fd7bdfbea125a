// An application's tries, as bars by node. They are painted on a canvas, since there may be 100,000.

const SPAN_STATES = ["running", "succeeded", "failed", "stopped"];
const PHASE_HUES = ["blue", "teal", "indigo", "olive"];
/** What stands out, and in which colour. The first that applies to a span colours it. */
const MARKS = [
  ["Failed", "red", (span) => span.state === "failed"],
  ["Straggler", "amber", (span) => span.isSlow],
  ["Backup", "violet", (span) => span.isBackup],
  ["Stopped", "grey", (span) => span.state === "stopped"],
  ["Retry", "green", (span) => span.earlier && !span.isBackup],
];
const MAX_LANES_PER_NODE = 256;
const MAX_ARROWS = 30;
const MAX_NOTABLE = 50;

/** Spans in order of start, with times that count from the application's submission. */
function readSpans(application, { origin, texts, spans: rows }) {
  const since = (time) => Math.max(0, time - application.submittedAt);
  const end = application.finishedAt || application.now;
  const masters = new Map(application.masters.map((master) => [master.attempt, master]));
  const spans = rows.map(([attempt, phase, task, node, container, start, length, waited, state, isBackup, note]) => {
    const span = {
      phase: texts[phase], task, node: texts[node], container: texts[container], note: texts[note],
      start: since(origin + start), end: since(origin + start + length), waited,
      state: SPAN_STATES[state], isBackup, isMaster: false, isSlow: false, earlier: null, isNotable: false, hue: "", top: 0,
    };
    if (span.state !== "running") return span;
    span.end = Math.max(span.start, since(masters.get(attempt)?.endedAt || end));
    if (application.finishedAt || attempt < application.attempt) {
      Object.assign(span, { state: "stopped", note: "its master did not report its end" });
    }
    return span;
  });
  const outcome = { succeeded: "succeeded", failed: "failed", killed: "stopped" }[application.standing] ?? "running";
  for (const { attempt, node, container, startedAt, endedAt, cause } of application.masters) {
    const [start, state] = [since(startedAt), endedAt ? "failed" : outcome];
    const master = { phase: "master", task: attempt, node, container, note: cause, isMaster: true, waited: 0 };
    spans.push({ ...master, start, end: Math.max(start, since(endedAt || end)), state });
  }
  return spans.sort((a, b) => a.start - b.start);
}

/** Links each try to the one before it, finds the stragglers, and chooses colours. */
function judge(spans) {
  const phases = [...Map.groupBy(spans.filter((span) => !span.isMaster), (span) => span.phase)];
  const legend = phases.map(([name, members], index) => {
    const done = members.filter((span) => span.state === "succeeded");
    const median = Float64Array.from(done, (span) => span.end - span.start - span.waited).sort()[done.length >> 1];
    // A try that still runs has not said how long it waited, but its peers have.
    const hadInput = done.reduce((latest, span) => (span.waited ? Math.max(latest, span.start + span.waited) : latest), 0);
    const [latest, hue] = [new Map(), PHASE_HUES[index % PHASE_HUES.length]];
    for (const span of members) {
      const began = span.state === "running" ? Math.max(span.start, hadInput) : span.start + span.waited;
      span.isSlow = done.length >= 3 && span.end - began > 2 * median + 250;
      span.hue = hue;
      span.earlier = latest.get(span.task);
      if (span.isBackup && span.earlier) span.earlier.isSlow = true;
      latest.set(span.task, span);
    }
    return [hue, name, latest.size, median === undefined ? "" : `, median ${duration(median)}`];
  });
  for (const span of spans) {
    span.isNotable = span.isMaster ? span.note !== "" : MARKS.some(([, , applies]) => applies(span));
    span.hue = span.isNotable ? MARKS.find(([, , applies]) => applies(span))[1] : (span.hue ?? "track");
  }
  const marked = spans.filter((span) => span.isNotable);
  const marks = MARKS.map(([name, hue, applies]) => [hue, name, marked.filter(applies).length, ""]);
  return [...legend.slice(0, 8), ...marks.filter(([, , number]) => number)];
}

/** Gives each span a lane of its node in which it overlaps no other. */
function arrange(spans) {
  const order = new Intl.Collator("en", { numeric: true });
  const bands = [...Map.groupBy(spans, (span) => span.node)].sort(([a], [b]) => order.compare(a, b));
  return bands.map(([node, members]) => {
    const [masters, lanes] = [members.filter((span) => span.isMaster), []];
    members.forEach((span, index) => {
      if (span.isMaster) return;
      const lane = lanes.find((taken) => taken.at(-1).end <= span.start);
      if (lane) lane.push(span);
      else if (lanes.length < MAX_LANES_PER_NODE) lanes.push([span]);
      else lanes[index % MAX_LANES_PER_NODE].push(span);
    });
    return { node, lanes: masters.length ? [masters, ...lanes] : lanes };
  });
}

function spanName(span) {
  return span.isMaster && span.task === 1 ? "master" : `${span.phase} ${span.task}`;
}

function spanMarks(span) {
  return span.isNotable ? MARKS.filter(([, , applies]) => applies(span)).map(([name]) => name.toLowerCase()) : [];
}

function logsOf({ container, node }) {
  return here({ tab: "logs", container, node });
}

function notableTable(spans) {
  const rank = (span) => MARKS.findIndex(([, , applies]) => applies(span));
  const notable = spans.filter((span) => span.isNotable);
  notable.sort((a, b) => rank(a) - rank(b) || b.end - b.start - (a.end - a.start));
  const columns = [
    ["Try", (span) => h("b", spanName(span))],
    ["", (span) => spanMarks(span).map(badge)],
    ["Node", (span) => span.node],
    ["Began after", (span) => duration(span.start), "number"],
    ["Time", (span) => duration(span.end - span.start), "number"],
    ["Outcome", (span) => h("span", { title: span.note }, span.note || span.state), "cause"],
    ["", (span) => h("a", { href: logsOf(span) }, "Logs")],
  ];
  const rest = notable.length - MAX_NOTABLE;
  const more = rest > 0 && h("p.empty", `and ${count(rest)} more`);
  return notable.length > 0 && [table(columns, notable.slice(0, MAX_NOTABLE)), more];
}

function timelineTab(view, id) {
  const [LEFT, RIGHT, AXIS, ROOM] = [104, 12, 24, 720];
  let [spans, bands, shown, laneHeight] = [[], [], [], 0];
  /** The times in view, if not all; the only node in view; and a drag that is under way. */
  let [zoom, onlyNode, drag] = [null, null, null];
  let [total, fetchedAt, wasFinal] = [1, -Infinity, false];

  const period = () => zoom ?? [0, total];
  const timeAt = (x) => {
    const [[first, last], across] = [period(), canvas.clientWidth - LEFT - RIGHT];
    return first + Math.min(1, Math.max(0, (x - LEFT) / across)) * (last - first);
  };

  const { canvas, redraw } = surface(view, "Tries by node, over time", (pen, across, height) => {
    const [first, last] = period();
    const x = (time) => LEFT + ((time - first) / (last - first)) * (across - LEFT - RIGHT);
    paintGrid(pen, across, height, x);
    pen.beginPath();
    pen.rect(LEFT, AXIS, across - LEFT, height);
    pen.clip();
    const visible = spans.filter((it) => it.end >= first && it.start <= last && (onlyNode ?? it.node) === it.node);
    const notable = visible.filter((span) => span.isNotable);
    // What stands out is painted last, and never too small to see.
    pen.globalAlpha = laneHeight < 4 && notable.length ? 0.45 : 1;
    paintBars(pen, x, visible.filter((span) => !span.isNotable), 0.6);
    pen.globalAlpha = 1;
    paintBars(pen, x, notable, 3);
    const linked = notable.filter((span) => span.earlier && (onlyNode ?? span.earlier.node) === span.earlier.node);
    if (linked.length <= MAX_ARROWS) linked.forEach((span) => paintArrow(pen, x, span));
  });

  function paintGrid(pen, across, height, x) {
    const [line, faint, text] = ["line", "faint", "text"].map(colour);
    pen.textAlign = "center";
    for (const time of ticks(...period(), across / 90)) {
      pen.fillStyle = line;
      pen.fillRect(Math.round(x(time)), AXIS - 4, 1, height);
      pen.fillStyle = faint;
      if (x(time) < across - 24) pen.fillText(time ? duration(time) : "0", x(time), 10);
    }
    pen.textAlign = "left";
    let clearFrom = 0;
    for (const { node, top, bottom } of shown) {
      if (top < clearFrom || top + 14 > height) continue;
      pen.fillStyle = line;
      pen.fillRect(0, Math.round(top), across, 1);
      pen.fillStyle = text;
      pen.fillText(node.length > 15 ? `${node.slice(0, 14)}…` : node, 2, Math.max(top + 8, (top + bottom) / 2), LEFT - 8);
      clearFrom = top + 15;
    }
  }

  function paintBars(pen, x, bars, least) {
    const [isRoomy, edge, alpha] = [laneHeight >= 14, canvas.width, pen.globalAlpha];
    const tall = Math.max(least, laneHeight - (isRoomy ? 3 : laneHeight >= 4 ? 1 : 0));
    for (const [hue, members] of Map.groupBy(bars, (span) => span.hue)) {
      const [fill, ink] = [colour(hue), colour(hue === "track" ? "faint" : hue === "amber" ? "on-amber" : "on-colour")];
      /** How far each lane is painted. Many bars may share a pixel. */
      const painted = new Map();
      pen.fillStyle = fill;
      for (const span of members) {
        const [left, right] = [Math.max(x(span.start), LEFT - 4), Math.min(x(span.end), edge)];
        if (right < painted.get(span.top)) continue;
        const long = Math.max(least, right - left - (right - left > 3 ? 1 : 0));
        painted.set(span.top, left + long);
        const waited = span.waited && Math.min(long, Math.max(0, x(span.start + span.waited) - left));
        if (waited) {
          pen.globalAlpha = alpha / 4;
          pen.fillRect(left, span.top, waited, tall);
          pen.globalAlpha = alpha;
        }
        if (!isRoomy || long < 8) {
          pen.fillRect(left + waited, span.top, long - waited, tall);
          continue;
        }
        pen.beginPath();
        pen.roundRect(left + waited, span.top, long - waited, tall, 3);
        pen.fill();
        const name = spanName(span);
        const labels = [[name, ...spanMarks(span)].join(" · "), name, `${span.task}`];
        const [from, room, tint] = waited > long / 2 ? [left, waited, colour("text")] : [left + waited, long - waited, ink];
        const label = labels.find((text) => pen.measureText(text).width < room - 10);
        pen.fillStyle = tint;
        if (label) pen.fillText(label, Math.max(from, LEFT) + 5, span.top + tall / 2 + 0.5);
        pen.fillStyle = fill;
      }
    }
  }

  /** From the try that a span follows or backs up, to its start. */
  function paintArrow(pen, x, { earlier, start, top }) {
    const middle = Math.max(3, laneHeight - 3) / 2;
    const [fromY, toX, toY] = [earlier.top + middle, x(start), top + middle];
    const fromX = Math.max(x(earlier.start), Math.min(x(earlier.end) - 3, toX - 16));
    const edge = Math.sign(toY - fromY) * middle;
    Object.assign(pen, { strokeStyle: colour("text"), fillStyle: colour("text"), lineWidth: 1.2 }).setLineDash([3, 2]);
    pen.beginPath();
    pen.moveTo(fromX, fromY + edge);
    pen.quadraticCurveTo(fromX, toY, toX - 4, toY);
    pen.stroke();
    pen.beginPath();
    pen.moveTo(toX + 1, toY);
    pen.lineTo(toX - 5, toY - 3.5);
    pen.lineTo(toX - 5, toY + 3.5);
    pen.fill();
  }

  function layOut() {
    shown = bands.filter((band) => (onlyNode ?? band.node) === band.node);
    const lanes = shown.reduce((sum, band) => sum + band.lanes.length, 0);
    laneHeight = Math.min(23, ROOM / lanes);
    const margin = laneHeight >= 14 ? 6 : laneHeight >= 4 ? 2 : 0;
    let y = AXIS;
    for (const band of shown) {
      band.top = y;
      band.firstLane = y + margin + (margin && 2);
      band.lanes.forEach((lane, index) => lane.forEach((span) => (span.top = band.firstLane + index * laneHeight)));
      band.bottom = y += band.lanes.length * laneHeight + 2 * margin;
    }
    reset.hidden = !zoom && onlyNode === null;
    redraw(lanes && Math.ceil(y) + 3);
  }

  const bandAt = ({ offsetY }) => shown.find((band) => offsetY >= band.top && offsetY < band.bottom);
  function spanAt(event) {
    const [band, early, late] = [bandAt(event), timeAt(event.offsetX - 2), timeAt(event.offsetX + 2)];
    const lane = event.offsetX >= LEFT && band?.lanes[Math.floor((event.offsetY - band.firstLane) / laneHeight)];
    const near = (lane || []).filter((span) => span.start <= late && span.end >= early);
    return near.find((span) => span.isNotable) ?? near[0];
  }

  const selection = h("i.selection", { hidden: true });
  canvas.onpointerdown = (event) => {
    drag = event.button === 0 ? event.offsetX : null;
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    selection.hidden = drag === null || Math.abs(event.offsetX - drag) < 5;
    selection.style.cssText = `left:${Math.min(drag, event.offsetX)}px;width:${Math.abs(event.offsetX - drag)}px`;
    const span = selection.hidden && spanAt(event);
    canvas.style.cursor = span || (event.offsetX < LEFT && bandAt(event)) ? "pointer" : "crosshair";
    if (!span) return tip();
    const waited = span.waited ? `, ${duration(span.waited)} of it waiting for other tasks` : "";
    const title = h("b", [spanName(span), ...new Set([...spanMarks(span), span.state])].join(" · "));
    tip(event, title, `${duration(span.end - span.start)} on ${span.node}${waited}`, span.note, h("small", span.container));
  };
  canvas.onpointerup = (event) => {
    if (drag === null) return;
    const [times, span] = [[drag, event.offsetX].map(timeAt).sort((a, b) => a - b), spanAt(event)];
    if (!selection.hidden) zoom = times[1] - times[0] >= 2 ? times : zoom;
    else if (span) view.go(logsOf(span));
    else if (event.offsetX < LEFT) onlyNode = onlyNode === null ? (bandAt(event)?.node ?? null) : null;
    [drag, selection.hidden] = [null, true];
    layOut();
  };

  const showAll = () => {
    [zoom, onlyNode] = [null, null];
    layOut();
  };
  const [legend, notable, reset] = [h(".legend"), h(".notable"), h("button", { hidden: true, onclick: showAll }, "Show all")];
  const hint = h("small", "Drag to zoom. Click a bar for its logs, or a node to see it alone.");
  const element = h("section.card", h(".card-head", legend, h(".tools", hint, reset)), h(".plot", canvas, selection), notable);

  async function update(application) {
    // The last batch may be written just after the end. A large timeline is fetched less often.
    const isFinal = application.finishedAt > 0 && application.now > application.finishedAt + 1000;
    if (wasFinal || (!isFinal && performance.now() < fetchedAt + spans.length / 10)) return;
    const reported = await view.get(`apps/${id}/timeline`);
    [fetchedAt, wasFinal] = [performance.now(), isFinal];
    spans = readSpans(application, reported);
    total = spans.reduce((latest, span) => Math.max(latest, span.end), 1);
    const key = ([hue, name, number, more]) =>
      h("span.key", h("i", { style: `background:var(--${hue})` }), name, h("small", `${count(number)}${more}`));
    show(legend, judge(spans).map(key), reported.partial && h("span.warns", "Some tries were left out."));
    show(notable, spans.length ? notableTable(spans) : h("p.empty", "No task has been reported."));
    bands = arrange(spans);
    layOut();
  }
  return { element, update };
}
