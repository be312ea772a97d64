"use strict";

const { boxes, scopes } = JSON.parse(document.getElementById("data").textContent);
const [canvas, drawing, panel, search] = ["canvas", "drawing", "panel", "search"].map((id) =>
  document.getElementById(id),
);
const PADDING = 14;
const TITLE_HEIGHT = 26;
const MAX_SMALL_MODEL_BOX_COUNT = 15;
const MAX_INITIAL_ITEM_COUNT = 90;
const MAX_LIST_LENGTH = 100;
const root = scopes[0];
const view = { x: 0, y: 0, scale: 1 };
let selected = null;
let matchedItems = new Set();

// An item is a box or a scope.
const getItem = (child) => ("box" in child ? boxes[child.box] : scopes[child.scope]);
for (const box of boxes)
  Object.assign(box, { count: 1, consumers: [], hasUnsupportedOp: box.category === "unsupported" });
boxes.forEach((box, index) => box.inputs.forEach(([producer, type]) => boxes[producer].consumers.push([index, type])));
for (const scope of [...scopes].reverse()) {
  const items = scope.children.map(getItem);
  for (const item of items) item.parent = scope;
  scope.count = items.reduce((sum, item) => sum + item.count, 0);
  scope.seconds = items.reduce((sum, item) => sum + (item.seconds ?? 0), 0);
  scope.hasUnsupportedOp = items.some((item) => item.hasUnsupportedOp);
}

function getAncestors(item) {
  const ancestors = [];
  while ((item = item.parent)) ancestors.push(item);
  return ancestors;
}

const formatDuration = (seconds) =>
  seconds < 1e-3 ? `${(seconds * 1e6).toFixed(0)} µs` : `${(seconds * 1e3).toFixed(1)} ms`;
const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// Appends an element to `parent`. `text` is never parsed as HTML.
function appendElement(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

// Returns a coordinate map for one axis that scales each span by its factor. It is monotonic, so it adds no overlap.
function createAxisMap(spans) {
  const breakpoints = [...new Set(spans.flatMap(({ from, to }) => [from, to]))].sort((a, b) => a - b);
  const segments = breakpoints.slice(1).map((to, i) => {
    const covering = spans.filter((span) => span.from <= breakpoints[i] && to <= span.to);
    return { from: breakpoints[i], to, growth: Math.max(1, ...covering.map((span) => span.factor)) - 1 };
  });
  return (coordinate) =>
    segments.reduce(
      (sum, { from, to, growth }) => sum + growth * Math.max(0, Math.min(coordinate, to) - from),
      coordinate,
    );
}

// Enlarges the collapsed layout of `scope` to fit its expanded children, and returns its size.
function layOutScope(scope) {
  const getCollapsedSize = (child) => [child.width, child.height];
  for (const child of scope.children) {
    const item = getItem(child);
    const contentSize = item.expanded && layOutScope(item);
    child.size = contentSize
      ? [Math.max(child.width, contentSize[0] + 2 * PADDING), contentSize[1] + 2 * PADDING + TITLE_HEIGHT]
      : getCollapsedSize(child);
  }
  const getSpan = (child, axis) => {
    const half = getCollapsedSize(child)[axis] / 2;
    return { from: child.center[axis] - half, to: child.center[axis] + half, factor: child.size[axis] / half / 2 };
  };
  const expandedChildren = scope.children.filter((child) => getItem(child).expanded);
  const maps = [0, 1].map((axis) => createAxisMap(expandedChildren.map((child) => getSpan(child, axis))));
  for (const child of scope.children) {
    child.mappedCenter = maps.map((map, axis) => (map(getSpan(child, axis).from) + map(getSpan(child, axis).to)) / 2);
  }
  scope.mapPoint = (point) => maps.map((map, axis) => map(point[axis]));
  return (scope.extent = scope.mapPoint(scope.size));
}

function drawEdge(group, scope, edge) {
  const points = edge.points.map(scope.mapPoint);
  const mapEndpoint = (index, child) => {
    const point = edge.points.at(index);
    const scales = [child.size[0] / child.width, child.size[1] / child.height];
    return child.mappedCenter.map(
      (mappedCenter, axis) => mappedCenter + (point[axis] - child.center[axis]) * scales[axis],
    );
  };
  const endpoints = [mapEndpoint(0, scope.children[edge.start]), mapEndpoint(-1, scope.children[edge.end])];
  const curve = points.slice(1, -1).map((point) => point.join(" "));
  appendElement(group, "path", {
    class: "edge",
    d: `M${endpoints[0].join(" ")}C${curve.join(" ")} ${endpoints[1].join(" ")}`,
  });
  if (edge.labelCenter) {
    const [x, y] = scope.mapPoint(edge.labelCenter);
    // Keep the label's distance from the edge constant when the layout is scaled.
    const left = scope.mapPoint([edge.labelCenter[0] - edge.label.length * 3 - 8, 0])[0];
    appendElement(
      group,
      "text",
      { class: "shape", x: Math.min(x, left + edge.label.length * 3 + 8), y: y + 4 },
      edge.label,
    );
  }
}

function drawScope(group, scope, left, top) {
  for (const edge of scope.edges) drawEdge(group, scope, edge);
  for (const child of scope.children) {
    const item = getItem(child);
    const [width, height] = child.size;
    const [x, y] = [child.mappedCenter[0] - width / 2, child.mappedCenter[1] - height / 2];
    item.bounds = { x: left + x, y: top + y, width, height };
    const states = {
      expanded: item.expanded,
      selected: item === selected,
      matched: matchedItems.has(item) && !item.expanded,
      unsupported: item.hasUnsupportedOp && !item.expanded,
    };
    const classes = [item.category ?? "scope", ...Object.keys(states).filter((state) => states[state])];
    const node = appendElement(group, "g", { class: classes.join(" "), transform: `translate(${x} ${y})` });
    const body = appendElement(node, "rect", { class: "body", width, height, rx: 6 });
    const clickTarget = item.expanded
      ? appendElement(node, "rect", { class: "title", x: 1, y: 1, width: width - 2, height: TITLE_HEIGHT, rx: 5 })
      : body;
    appendElement(clickTarget, "title", {}, item.name ?? item.label);
    clickTarget.addEventListener("click", () => isDragging || (item.children ? toggleScope(item) : selectBox(item)));
    if (item.seconds && !item.expanded) {
      appendElement(node, "rect", {
        class: "heat",
        width,
        height,
        rx: 6,
        opacity: 0.75 * Math.sqrt(item.seconds / root.seconds),
      });
    }
    appendElement(
      node,
      "text",
      { class: "kind", x: 8, y: 17 },
      child.kind ?? `${item.expanded ? "−" : "+"} ${child.label}`,
    );
    if (item.expanded) {
      const [dx, dy] = [(width - item.extent[0]) / 2, TITLE_HEIGHT + PADDING];
      drawScope(
        appendElement(node, "g", { transform: `translate(${dx} ${dy})` }),
        item,
        item.bounds.x + dx,
        item.bounds.y + dy,
      );
      continue;
    }
    appendElement(
      node,
      "text",
      { class: "subtitle", x: 8, y: 32 },
      item.children ? formatCount(item.count, "node") : child.label,
    );
    if (item.seconds)
      appendElement(
        node,
        "text",
        { class: "time", x: width - 8, y: item.children ? 32 : 17 },
        formatDuration(item.seconds),
      );
  }
}

function drawGraph() {
  layOutScope(root);
  drawing.replaceChildren();
  drawScope(drawing, root, 0, 0);
}

function updateView(changes = {}) {
  Object.assign(view, changes);
  drawing.setAttribute("transform", `translate(${view.x} ${view.y}) scale(${view.scale})`);
}

// Fits the graph into the canvas. If that requires a scale below `minScale`, shows the top of the graph.
function fitView(minScale) {
  const { width, height } = canvas.getBoundingClientRect();
  const scale = Math.max(minScale, Math.min(1.2, (width - 40) / root.extent[0], (height - 40) / root.extent[1]));
  updateView({
    scale,
    x: (width - root.extent[0] * scale) / 2,
    y: Math.max(20, (height - root.extent[1] * scale) / 2),
  });
}

// Expands or collapses `scope`, and keeps its top edge at the same screen position.
function toggleScope(scope) {
  const previousBounds = scope.bounds;
  scope.expanded = !scope.expanded;
  drawGraph();
  const shift = previousBounds.x + previousBounds.width / 2 - scope.bounds.x - scope.bounds.width / 2;
  updateView({ x: view.x + shift * view.scale, y: view.y + (previousBounds.y - scope.bounds.y) * view.scale });
}

function revealBox(box) {
  for (const scope of getAncestors(box)) scope.expanded = true;
  selectBox(box);
  const { width, height } = canvas.getBoundingClientRect();
  const scale = Math.max(view.scale, 0.9);
  updateView({
    scale,
    x: width / 2 - (box.bounds.x + box.bounds.width / 2) * scale,
    y: height / 2 - box.bounds.y * scale,
  });
}

function appendList(heading, entries) {
  if (entries.length) appendElement(panel, "h2", {}, heading);
  for (const [box, subtitle] of entries.slice(0, MAX_LIST_LENGTH)) {
    const button = appendElement(panel, "button", {}, box.name);
    appendElement(button, "small", {}, subtitle);
    button.addEventListener("click", () => revealBox(box));
  }
  if (entries.length > MAX_LIST_LENGTH) appendElement(panel, "p", {}, `and ${entries.length - MAX_LIST_LENGTH} more`);
}

function selectBox(box) {
  selected = box;
  drawGraph();
  panel.replaceChildren();
  appendElement(panel, "h2", {}, box.name);
  const time = box.seconds
    ? [["time", `${formatDuration(box.seconds)}, ${((100 * box.seconds) / root.seconds).toFixed(1)}%`]]
    : [];
  for (const [name, value] of [["kind", box.kind], ...time, ...box.properties]) {
    const line = appendElement(panel, "p");
    appendElement(line, "b", {}, `${name} `);
    line.append(value);
  }
  appendList(
    "Producers",
    box.inputs.map(([index, type]) => [boxes[index], type]),
  );
  appendList(
    "Consumers",
    box.consumers.map(([index, type]) => [boxes[index], type]),
  );
}

function findMatches() {
  const query = search.value.trim().toLowerCase();
  return query ? boxes.filter((box) => `${box.name}\n${box.kind}`.toLowerCase().includes(query)) : [];
}

function showSearchResults() {
  const matchedBoxes = findMatches();
  matchedItems = new Set(matchedBoxes.flatMap((box) => [box, ...getAncestors(box)]));
  selected = null;
  drawGraph();
  panel.replaceChildren();
  if (search.value.trim()) {
    if (!matchedBoxes.length) appendElement(panel, "h2", {}, "No matches");
    return appendList(
      `${formatCount(matchedBoxes.length, "node")} found`,
      matchedBoxes.map((box) => [box, box.kind]),
    );
  }
  appendElement(
    panel,
    "h2",
    {},
    "Click a scope to expand it, and a node for its details. Drag to pan, scroll to zoom.",
  ).style.fontWeight = 400;
  const filterByCategory = (category) => boxes.filter((box) => box.category === category);
  appendList(
    "Unsupported",
    filterByCategory("unsupported").map((box) => [box, box.kind]),
  );
  appendList(
    "Inputs",
    filterByCategory("input").map((box) => [box, box.consumers[0]?.[1] ?? ""]),
  );
  appendList(
    "Outputs",
    filterByCategory("output").map((box) => [box, box.inputs[0]?.[1] ?? ""]),
  );
  const slowest = boxes.filter((box) => box.seconds).sort((a, b) => b.seconds - a.seconds);
  appendList(
    "Slowest",
    slowest.slice(0, 10).map((box) => [box, `${formatDuration(box.seconds)}, ${box.kind}`]),
  );
}

let dragStart = null;
let isDragging = false;
canvas.addEventListener("pointerdown", (event) => {
  dragStart = { x: event.clientX, y: event.clientY, view: { ...view } };
  isDragging = false;
});
addEventListener("pointermove", (event) => {
  if (!dragStart) return;
  const [dx, dy] = [event.clientX - dragStart.x, event.clientY - dragStart.y];
  isDragging ||= Math.hypot(dx, dy) > 4;
  if (isDragging) updateView({ x: dragStart.view.x + dx, y: dragStart.view.y + dy });
});
for (const name of ["pointerup", "pointercancel"]) {
  addEventListener(name, () => {
    dragStart = null;
    setTimeout(() => (isDragging = false));
  });
}
canvas.addEventListener(
  "wheel",
  (event) => {
    event.preventDefault();
    const bounds = canvas.getBoundingClientRect();
    const [x, y] = [event.clientX - bounds.left, event.clientY - bounds.top];
    const scale = Math.min(4, Math.max(0.005, view.scale * Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : 0.002))));
    updateView({ scale, x: x - ((x - view.x) * scale) / view.scale, y: y - ((y - view.y) * scale) / view.scale });
  },
  { passive: false },
);
search.addEventListener("input", showSearchResults);
search.addEventListener("keydown", (event) => {
  const matchedBoxes = findMatches();
  if (event.key === "Enter" && matchedBoxes.length)
    revealBox(matchedBoxes[(matchedBoxes.indexOf(selected) + 1) % matchedBoxes.length]);
});
addEventListener("keydown", (event) => {
  if (event.key === "Escape") showSearchResults();
  if (event.key === "/" && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
});
document.getElementById("fit").addEventListener("click", () => fitView(0));
document.getElementById("collapse").addEventListener("click", () => {
  for (const scope of scopes) scope.expanded = false;
  drawGraph();
  fitView(0.85);
});

// Initially expand each scope that holds most of the model, and all scopes of a small model.
let visibleItemCount = root.children.length;
for (const scope of scopes.slice(1)) {
  const shouldExpand = boxes.length <= MAX_SMALL_MODEL_BOX_COUNT || scope.count > boxes.length / 2;
  if (
    shouldExpand &&
    (scope.parent === root || scope.parent.expanded) &&
    visibleItemCount + scope.children.length <= MAX_INITIAL_ITEM_COUNT
  ) {
    scope.expanded = true;
    visibleItemCount += scope.children.length;
  }
}
document.getElementById("totals").textContent =
  formatCount(boxes.length, "node") + (root.seconds ? `, ${formatDuration(root.seconds)} per run` : "");
showSearchResults();
fitView(0.85);
