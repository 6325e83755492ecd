// The frame: tabs, the list of layers, the choice of kernel, and links such as `#layer=conv1`.

const VIEWS = [
  { name: "Levels", make: levelsView, applies: () => true },
  { name: "Concepts", make: conceptsView, applies: () => true },
  { name: "Passes", make: passesView, applies: () => data.passes.length > 0 },
  { name: "Arena", make: arenaView, applies: () => data.arena?.slots.length > 0 },
  { name: "Data path", make: dataPathView, applies: () => state.kernel?.path },
  { name: "Layouts", make: layoutsView, applies: () => state.kernel?.layouts.length > 0 },
];
const [mainElement, kernelMenu, filterBox] = ["view", "kernel", "filter"].map((id) =>
  document.getElementById(id),
);
let current;

function showView(wanted) {
  const views = VIEWS.filter((view) => view.applies());
  const { name, make } = views.find((view) => view.name === wanted) ?? views[0];
  const tabs = views.map((view) =>
    html(
      "button",
      { "aria-pressed": view.name === name, click: () => showView(view.name) },
      view.name,
    ),
  );
  document.getElementById("tabs").replaceChildren(...tabs);
  current = { name, ...make() };
  mainElement.replaceChildren(...current.elements);
  current.update?.();
}

function originsOf(listings) {
  const sets = new Set(listings.flatMap((listing) => listing.origins));
  return new Set([...sets].flatMap((set) => data.originSets[set]));
}

/** A line of source has no operator's name, so it goes by the last op that it makes. */
function lastOps() {
  const ops = [];
  const highest = data.levels.length
    ? [data.levels[0]]
    : data.kernels.map(({ stages }) => stages[0]);
  for (const { text, origins } of highest) {
    origins.forEach((set, line) => {
      const op = set ? opOf(data.strings[text[line]]) : "";
      if (!op || /yield|return|endfor|const/.test(op)) return;
      for (const origin of data.originSets[set]) ops[origin] = op.replace(/^\w+\./, "");
    });
  }
  return ops;
}

const LAYER_NAME = /^(?:node|operator \d+) "(.+)" \((.+)\)$/s;
const opsByOrigin = lastOps();
const originItems = data.origins.map((origin, index) => {
  const [, name = origin, kind = opsByOrigin[index]] = origin.match(LAYER_NAME) ?? [];
  const attributes = { class: "item", title: origin, click: () => select([index]) };
  return html("button", attributes, html("span", {}, html("bdi", {}, name)), faint(kind));
});

function listOrigins() {
  const wanted = filterBox.value.toLowerCase();
  const inKernel = data.levels.length ? null : originsOf(state.kernel.stages);
  originItems.forEach((item, origin) => {
    item.hidden = !item.title.toLowerCase().includes(wanted) || inKernel?.has(origin) === false;
  });
}

function showKernel(index) {
  state.kernel = data.kernels[index];
  kernelMenu.selectedIndex = index;
  listOrigins();
  showView(current?.name);
}

function followSelection(from) {
  originItems.forEach((item, origin) => (item.ariaPressed = state.origins.has(origin)));
  const [first] = state.origins;
  if (!state.origins.has(originItems.indexOf(document.activeElement))) {
    originItems[first]?.scrollIntoView({ block: "nearest" });
  }
  // A layer of a model is in one kernel of many, and that is the one to show.
  const holdsIt = (kernel) => (kernel.origins ??= originsOf(kernel.stages)).has(first);
  const home = state.kernel && !holdsIt(state.kernel) ? data.kernels.findIndex(holdsIt) : -1;
  if (home >= 0) showKernel(home);
  else current.update?.(from);
}

function followLink() {
  const link = new URLSearchParams(location.hash.slice(1));
  showView(link.get("view"));
  const layer = originItems.findIndex((item) => item.firstChild.textContent === link.get("layer"));
  if (layer >= 0) select([layer]);
}

function handleKey({ key, target }) {
  if (key === "Escape") select([]);
  const direction = { ArrowDown: 1, ArrowUp: -1 }[key];
  if (!direction || !originItems.includes(target)) return;
  const visible = originItems.filter((item) => !item.hidden);
  const next = visible[visible.indexOf(target) + direction];
  next?.focus();
  next?.click();
}

fill(document.getElementById("origins"), {}, originItems);
fill(kernelMenu, { change: () => showKernel(kernelMenu.selectedIndex) }, [
  data.kernels.map((kernel) => html("option", {}, kernel.title)),
]);
kernelMenu.hidden = data.kernels.length < 2;
filterBox.placeholder = data.levels.length ? "Filter layers" : "Filter source lines";
filterBox.addEventListener("input", listOrigins);
document.getElementById("sidebar").hidden = data.origins.length === 0;
selectionListeners.push(followSelection);
addEventListener("keydown", handleKey);
addEventListener("hashchange", followLink);
listOrigins();
hideWhatDoesNotFit(mainElement.clientWidth);
followLink();
showStatus(
  "Choose a layer or a line to see what it became and where it came from. A blue bar marks a line with a note.",
);
