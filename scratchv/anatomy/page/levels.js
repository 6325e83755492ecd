// The levels side by side.

const PANE_WIDTH = 330;
// Those that show most come first, for a window with no room for all.
const BY_INTEREST = "diagram source ttgir ptx loop asm fused ttir llir graph llvm cfg".split(" ");

function currentListings() {
  const { source, stages = [] } = state.kernel ?? {};
  return [...data.levels, ...(source ? [source] : []), ...stages];
}

const hiddenStages = new Set();
let diagramPane = null;

function hideWhatDoesNotFit(width) {
  const present = new Set(data.diagram.length ? ["diagram"] : []);
  const ofKernels = data.kernels.flatMap((kernel) => [kernel.source, ...kernel.stages]);
  for (const listing of [...data.levels, ...ofKernels]) if (listing) present.add(listing.stage);
  const room = Math.max(Math.round(width / PANE_WIDTH), 2);
  for (const stage of BY_INTEREST.filter((name) => present.has(name)).slice(room)) {
    hiddenStages.add(stage);
  }
}

function levelsView() {
  const choices = currentListings().map((listing) => ({
    ...listing,
    make: () => new CodePane(listing),
  }));
  if (data.diagram.length) {
    const make = () => (diagramPane ??= new DiagramPane(data.diagram));
    choices.unshift({ stage: "diagram", title: "diagram", make });
  }
  const row = html("div", { class: "row" });
  const shown = () => choices.filter(({ stage }) => !hiddenStages.has(stage));
  const update = (from) => shown().forEach(({ pane }) => pane.update(from));

  function arrange() {
    row.replaceChildren(...shown().map((choice) => (choice.pane ??= choice.make()).element));
    for (const { chip, stage } of choices) chip.ariaPressed = !hiddenStages.has(stage);
  }

  for (const choice of choices) {
    const click = () => {
      if (!hiddenStages.delete(choice.stage)) hiddenStages.add(choice.stage);
      arrange();
      update();
    };
    choice.chip = html("button", { class: "chip", title: "Show or hide", click }, choice.title);
  }
  const only = html("input", {
    type: "checkbox",
    change: () => {
      state.onlySelected = only.checked;
      update();
    },
  });
  only.checked = state.onlySelected;
  arrange();
  const chips = choices.flatMap(({ chip }, n) => [n > 0 && faint("\u203a"), chip]);
  const toolbar = html(
    "div",
    { class: "toolbar" },
    chips,
    html("label", {}, only, "Only what is selected"),
  );
  return { elements: [toolbar, row], update };
}
