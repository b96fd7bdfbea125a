// The page of one application.

const TABS = [["timeline", "Timeline", timelineTab], ["counters", "Counters", countersTab], ["logs", "Logs", logsTab]];

function countersTab() {
  const element = h(".columns");
  const columns = [["", ([, name]) => name, "wraps"], ["", ([, , value]) => count(BigInt(value)), "number"]];
  const update = ({ counters }) => {
    const groups = [...Map.groupBy(counters, ([group]) => group)].map(([group, rows]) => card(group, null, table(columns, rows)));
    show(element, groups.length ? groups : h("section.card", h("p.empty", "No counter has been reported.")));
  };
  return { element, update };
}

function applicationHead(view, it) {
  const kill = async () => {
    if (!confirm(`Kill ${it.id}?`)) return;
    await view.request(`apps/${it.id}/kill`, "POST").then(view.refresh, (error) => alert(error.message));
  };
  // Its master chose the address, so it is never fetched from here, and opens with no hold on this page.
  const isWeb = /^https?:\/\//i.test(it.trackingUrl ?? "");
  const own = { href: it.trackingUrl, title: it.trackingUrl, target: "_blank", rel: "noopener noreferrer" };
  const actions = [isWeb && h("a.button", own, "Its own page ↗"), !it.finishedAt && h("button.danger", { onclick: kill }, "Kill")];
  const facts = [
    ["User", it.user],
    ["Queue", h("a", { href: `/cluster/apps?queue=${encodeURIComponent(it.queue)}` }, it.queue)],
    ["Type", it.type],
    ["Submitted", moment(it.submittedAt)],
    ["Time", duration((it.finishedAt || it.now) - it.submittedAt)],
    ["Attempt", it.attempt > 1 && it.attempt],
    ["Holds", it.containers > 0 && `${plural(it.containers, "container")} · ${amounts(it.allocated)}`],
  ];
  const fact = ([name, value]) => value && h("", h("dt", name), h("dd", value));
  const phase = ([name, done], index) => fact([name, meter(done, percent(done), PHASE_HUES[index % PHASE_HUES.length])]);
  const reason = it.diagnostics && h(`p.note.${it.finishedAt ? it.standing : "waiting"}`, it.diagnostics);
  const notices = it.notices.filter((notice) => !it.diagnostics.includes(notice));
  return [
    h(".title", h("h1", it.name || "(no name)"), badge(it.standing), h("code", it.id), h(".tools", actions)),
    h("dl", facts.map(fact), it.phases.map(phase)),
    reason,
    notices.length > 0 && h("details", h("summary", plural(notices.length, "notice")), notices.map((text) => h("p.note", text))),
  ];
}

function applicationPage(view, id) {
  const head = h("section.card.head");
  const tab = (TABS.find(([name]) => name === parameter("tab")) ?? TABS[0])[2](view, id);
  view.mount(id, head, h(".tabs", choices("tab", TABS, { container: "", node: "" })), tab.element);
  view.poll(async () => {
    const application = await view.get(`apps/${id}`);
    show(head, applicationHead(view, application));
    await tab.update(application);
  });
}
