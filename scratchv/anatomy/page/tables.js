// Concepts and op counts by level, and what each pass changed.

function conceptTable(listings) {
  const cell = (name, column) => {
    const [before, here] = [column - 1, column].map((n) => listings[n]?.concepts.includes(name));
    if (here && column > 0 && !before) return html("td", { class: "added" }, "appears");
    if (here) return html("td", { class: "present" }, "\u25cf");
    return html("td", { class: "removed" }, before ? "gone" : "");
  };
  const rows = Object.entries(data.concepts)
    .filter(([name]) => listings.some((listing) => listing.concepts.includes(name)))
    .map(([name, meaning]) =>
      html(
        "tr",
        {},
        html("td", { class: "mono" }, name),
        listings.map((_, column) => cell(name, column)),
        html("td", { class: "faint" }, meaning),
      ),
    );
  const titles = ["", ...listings.map((listing) => listing.title), ""];
  return html(
    "table",
    {},
    html(
      "tr",
      {},
      titles.map((title) => html("th", {}, title)),
    ),
    rows,
  );
}

function opColumn({ title, ops }) {
  const total = ops.reduce((sum, [, count]) => sum + count, 0);
  const rows = ops.map(([name, count]) =>
    html(
      "div",
      { class: "op-count mono", style: `--share: ${(100 * count) / ops[0][1]}%` },
      html("span", {}, name),
      faint(number(count)),
    ),
  );
  return html("div", {}, html("h2", {}, `${title} `, faint(number(total))), rows);
}

function conceptsView() {
  const listings = [...data.levels, ...(state.kernel?.stages ?? [])];
  const cards = [
    card("Which ideas appear and vanish", conceptTable(listings)),
    card("Op counts", html("div", { class: "op-columns" }, listings.map(opColumn))),
  ];
  return { elements: [html("div", { class: "sheet" }, cards)] };
}

function passesView() {
  let pass;
  const list = new VirtualList((row) => {
    const mark = pass.marks[row];
    const kind = { "+": "plus", "-": "minus", "@": "hunk" }[mark] ?? "";
    const attributes = { class: `line ${kind}`, "data-number": mark === "@" ? "" : mark };
    return html("div", attributes, colored(data.strings[pass.text[row]]));
  });
  const caption = faint("");
  const head = paneHead("", caption, []);

  function show(index) {
    pass = data.passes[index];
    head.firstChild.textContent = pass.name;
    caption.textContent = `${pass.summary}.${pass.marks ? "" : " Here it changed nothing."}`;
    buttons.forEach((button, n) => (button.ariaPressed = n === index));
    list.reset(pass.marks.length, 1);
    list.scrollTo(0);
  }

  const buttons = data.passes.map(({ name, marks }, index) => {
    const tally = (mark, kind) =>
      html("span", { class: kind }, ` ${mark}${number(marks.split(mark).length - 1)}`);
    const change = marks ? [tally("+", "added"), tally("-", "removed")] : faint("no change");
    const attributes = { class: "item", click: () => show(index) };
    return html("button", attributes, html("span", {}, name), html("span", {}, change));
  });
  show(
    Math.max(
      data.passes.findIndex(({ marks }) => marks),
      0,
    ),
  );
  const panes = [
    html("div", { class: "card pass-list" }, buttons),
    html("section", { class: "card pane" }, head, list.element),
  ];
  return { elements: [html("div", { class: "row" }, panes)] };
}
