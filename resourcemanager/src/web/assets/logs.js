// The live tail of an application's logs.

/** Older text goes, so that a chatty job cannot slow the page. */
const MAX_LOG_CHARACTERS = 600_000;
const MAX_LOG_PIECES = 2000;

async function* jsonLines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece; !(piece = await reader.read()).done; ) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

function logsTab(view, id) {
  const [screen, status, troubles] = [h(".logs", { tabindex: 0 }), h("small", "Reading…"), h("")];
  const only = parameter("container");
  const all = only && h("a.button", { href: here({ container: "", node: "" }) }, "All containers");
  const element = card(only || "All containers", h(".tools", status, all), troubles, screen);
  const decoders = new Map();
  let [characters, isAtEnd, isScrollDue, hasStarted] = [0, true, false, false];
  screen.onscroll = () => (isAtEnd = screen.scrollHeight - screen.scrollTop - screen.clientHeight < 40);

  function add({ node, container, log, data }) {
    const key = `${container} ${log}`;
    if (!decoders.has(key)) decoders.set(key, new TextDecoder());
    const bytes = Uint8Array.from(atob(data), (character) => character.charCodeAt(0));
    // A terminal's colours would show as noise.
    const text = decoders.get(key).decode(bytes, { stream: true }).replace(/\x1b\[[\d;]*m/g, "");
    if (screen.lastChild?.dataset.key !== key) {
      const title = h("a", { href: logsOf({ container, node }) }, container);
      screen.append(h("section", { "data-key": key }, h("h3", title, ` ${log} on ${node}`), h("pre")));
    }
    screen.lastChild.lastChild.append(text);
    characters += text.length;
    while (characters > MAX_LOG_CHARACTERS || screen.childElementCount > MAX_LOG_PIECES) {
      const oldest = screen.firstChild.lastChild;
      characters -= oldest.firstChild.length;
      oldest.firstChild.remove();
      if (!oldest.firstChild) screen.firstChild.remove();
    }
    if (isAtEnd && !isScrollDue) requestAnimationFrame(scrollToEnd);
    isScrollDue ||= isAtEnd;
  }

  function scrollToEnd() {
    [screen.scrollTop, isScrollDue] = [screen.scrollHeight, false];
  }

  async function follow(isLive) {
    const response = await view.request(`apps/${id}/logs${location.search}`);
    [screen, troubles].forEach((box) => box.replaceChildren());
    decoders.clear();
    characters = 0;
    show(status, isLive ? h("span.live", "Following") : "Reading…");
    for await (const line of jsonLines(response)) {
      if (line.trouble) troubles.append(h("p.note.waiting", line.trouble));
      else add(line);
    }
    show(status, screen.firstChild ? ["The end of each log. ", h("code", `ryarn logs ${id}`), " prints all."] : "");
    if (!screen.firstChild) screen.append(h("p.empty", "Nothing was written."));
  }

  function update(application) {
    if (hasStarted) return;
    hasStarted = true;
    follow(!application.finishedAt).catch(() => {
      // The next update starts again.
      hasStarted = false;
      show(status, "The connection broke.");
    });
  }
  return { element, update };
}
