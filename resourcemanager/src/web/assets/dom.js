// Building and refreshing elements. Strings only ever become text nodes or attributes' values.
// The server joins the scripts of this folder into one module.

/** Makes an element from a name such as "td.number", optional attributes, and children. */
function h(name, ...parts) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.className = classes.join(" ");
  const attributes = parts[0]?.constructor === Object ? parts.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element[key] = value;
    else if (key === "style") element.style.cssText = value;
    else if (value || value === 0) element.setAttribute(key, value);
  }
  element.append(...parts.flat(Infinity).filter((part) => part || part === 0));
  return element;
}

/** Gives `target` new content, touching only what differs, so that selections and clicks survive. */
function show(target, ...content) {
  patchChildren(target, h("", content));
}

function patchChildren(old, fresh) {
  const wanted = [...fresh.childNodes];
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
  wanted.forEach((node, index) => {
    const present = old.childNodes[index];
    if (!present) old.append(node);
    else if (present.nodeName !== node.nodeName) present.replaceWith(node);
    else if (node instanceof Element) patchElement(present, node);
    else if (present.data !== node.data) present.data = node.data;
  });
}

function patchElement(old, fresh) {
  if (old.open) fresh.open = true;
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (name === "style") old.style.cssText = value;
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  old.onclick = fresh.onclick;
  patchChildren(old, fresh);
}

function card(title, aside, ...content) {
  return h("section.card", h(".card-head", h("h2", title), aside), content);
}

/** Each column is a heading, a function from a row to its cell, and optionally a class. */
function table(columns, rows, whenEmpty) {
  if (!rows.length) return h("p.empty", whenEmpty);
  const head = columns.map(([title, , kind]) => h("th", { class: kind }, title));
  const line = (row) => h("tr", columns.map(([, cell, kind]) => h("td", { class: kind }, cell(row))));
  return h(".scrolls", h("table", h("thead", h("tr", head)), h("tbody", rows.map(line))));
}

function badge(word) {
  return h("span", { class: `badge ${word.toLowerCase()}` }, word[0].toUpperCase() + word.slice(1).toLowerCase());
}

function width(fraction) {
  return `${Math.min(100, Math.max(0, 100 * fraction || 0)).toFixed(1)}%`;
}

function meter(fraction, label, kind = "") {
  return h(".gauge", h(".meter", h("i", { class: kind, style: `width:${width(fraction)}` })), h("span", label));
}

/** The present address, with some parameters changed. An empty value removes one. */
function here(changes) {
  const url = new URL(location.href);
  for (const [name, value] of Object.entries(changes)) {
    if (value) url.searchParams.set(name, value);
    else url.searchParams.delete(name);
  }
  return url.pathname + url.search;
}

function parameter(name) {
  return new URLSearchParams(location.search).get(name) ?? "";
}

/** Links that set one parameter. The first is chosen while that is unset. */
function choices(name, options, others = {}) {
  const chosen = parameter(name) || options[0][0];
  const link = ([value, label]) =>
    h("a", { href: here({ ...others, [name]: value }), "aria-current": value === chosen && "true" }, label);
  return h(".choices", options.map(link));
}

/** A search box that keeps its words in the address. */
function searchBox(view, placeholder) {
  const oninput = ({ target }) => {
    history.replaceState(null, "", here({ q: target.value, page: "" }));
    view.refresh();
  };
  const value = parameter("q");
  return h("input", { type: "search", placeholder, "aria-label": placeholder, maxlength: 64, value, oninput });
}

function pager(page, pages) {
  const step = (to, label) =>
    to >= 1 && to <= pages ? h("a.button", { href: here({ page: to }) }, label) : h("span.button.off", label);
  const where = h("span", `Page ${count(page)} of ${count(pages)}`);
  return pages > 1 && h(".pager", step(page - 1, "Previous"), where, step(page + 1, "Next"));
}

function colour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

/** A canvas as wide as its parent. `paint(pen, width, height)` is called by `redraw`, and after a resize. */
function surface(view, label, paint) {
  const canvas = h("canvas", { role: "img", "aria-label": label, onpointerleave: () => tip() });
  let height = 0;
  const redraw = (newHeight = height) => {
    height = newHeight;
    canvas.style.height = `${height}px`;
    const [across, scale] = [canvas.clientWidth, devicePixelRatio];
    if (!across || !height) return;
    [canvas.width, canvas.height] = [across * scale, height * scale];
    const pen = canvas.getContext("2d");
    pen.scale(scale, scale);
    pen.font = `11px ${getComputedStyle(canvas).fontFamily}`;
    pen.textBaseline = "middle";
    paint(pen, across, height);
  };
  addEventListener("resize", () => redraw(), { signal: view.signal });
  return { canvas, redraw };
}

/** Shows lines beside the pointer, or with no arguments hides them. */
function tip(event, ...lines) {
  const box = document.getElementById("tip");
  box.hidden = !event;
  if (!event) return;
  show(box, lines.filter(Boolean).map((line) => h("", line)));
  const left = Math.min(event.clientX + 14, innerWidth - box.offsetWidth - 20);
  const top = Math.min(event.clientY + 16, innerHeight - box.offsetHeight - 8);
  box.style.cssText = `left:${left}px;top:${top}px`;
}
