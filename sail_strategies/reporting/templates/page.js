const UPDATE_TIMEOUT_MILLISECONDS = 60000;
const darkColors = JSON.parse(document.getElementById("dark-colors").text);
const darkThemeQuery = matchMedia("(prefers-color-scheme: dark)");
// On a touch screen a drag must scroll the page, and not zoom the figure.
const touchQuery = matchMedia("(pointer: coarse), (max-width: 600px)");
let plotlyPromise;

async function loadPlotly() {
  const packed = Uint8Array.from(atob(document.getElementById("plotly-gzip").text), (character) => character.charCodeAt(0));
  const script = document.createElement("script");
  script.text = await new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
  document.head.append(script);
}

/** Return a copy of `value` with the dark theme's colors in every attribute whose name contains "color". */
function convertToDarkTheme(value, isColor = false) {
  if (Array.isArray(value)) return value.map((item) => convertToDarkTheme(item, isColor));
  if (value === null || typeof value !== "object") return isColor ? (darkColors[value] ?? value) : value;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, convertToDarkTheme(item, key.includes("color"))]));
}

/** Replace the values in `figure` by those of the series that the selector in `element` shows. */
function applySelection(element, figure) {
  const select = element.querySelector("select");
  if (!select) return;
  const option = JSON.parse(element.querySelector("script.options").text)[select.selectedIndex];
  figure.data.forEach((trace, index) => Object.assign(trace, { x: option.x, y: option.y[index] }));
  figure.layout.yaxis.range = option.range;
}

function drawFigure(element) {
  const figure = JSON.parse(element.querySelector("script.figure").text);
  applySelection(element, figure);
  const { data, layout } = darkThemeQuery.matches ? convertToDarkTheme(figure) : figure;
  // Plotly keeps the reader's zoom and hidden traces for as long as `uirevision` stays the same.
  layout.uirevision = element.querySelector("select")?.value || "unchanged";
  layout.dragmode = touchQuery.matches ? false : "zoom";
  if (touchQuery.matches) layout.height += 12 * data.filter((trace) => trace.name).length; // The legend wraps.
  const config = {
    responsive: true,
    displaylogo: false,
    displayModeBar: touchQuery.matches ? false : "hover",
    showSendToCloud: false,
    modeBarButtons: [["toImage", "zoom2d", "pan2d", "resetScale2d"]],
  };
  element.dataset.drawn = "true";
  const plot = element.querySelector(".plot");
  plot.style.height = `${layout.height}px`;
  return Plotly.react(plot, { data, layout, config });
}

/** Draw the figures that are not up to date. One in a closed section has no width yet, so it waits. */
async function drawVisibleFigures() {
  const findFigures = () => [...document.querySelectorAll("figure:not([data-drawn])")].filter((element) => !element.closest("details:not([open])"));
  if (findFigures().length) await (plotlyPromise ??= loadPlotly());
  await Promise.all(findFigures().map(drawFigure));
}

function redrawAllFigures() {
  for (const element of document.querySelectorAll("figure")) delete element.dataset.drawn;
  return drawVisibleFigures();
}

function selectSeries(event) {
  const button = event.target.closest("button[data-series]");
  const select = document.querySelector("figure select");
  if (!button || ![...select.options].some((option) => option.value === button.dataset.series)) return;
  select.value = button.dataset.series;
  select.closest("section").scrollIntoView({ behavior: "smooth", block: "nearest" });
  drawFigure(select.closest("figure"));
}

/** Show `newMain`, with the open sections, selection, zoom and scroll position of the current content. */
function replaceContent(newMain) {
  for (const element of newMain.querySelectorAll("[id]")) {
    const current = document.getElementById(element.id);
    if (!current) continue;
    if (element.matches("details")) element.open = current.open;
    if (element.matches("select") && [...element.options].some((option) => option.value === current.value)) element.value = current.value;
  }
  const { scrollX, scrollY } = window;
  const focusedId = document.activeElement.id;
  for (const plot of newMain.querySelectorAll(".plot")) {
    const currentPlot = document.getElementById(plot.id);
    if (currentPlot) plot.replaceWith(currentPlot);
  }
  document.querySelector("main").replaceWith(newMain);
  document.getElementById(focusedId)?.focus({ preventScroll: true });
  scrollTo(scrollX, scrollY);
}

function showLiveStatus(isStale) {
  const status = document.getElementById("live-status");
  const time = new Date(document.querySelector("main").dataset.renderedAt).toLocaleString();
  status.textContent = isStale ? `The server is not responding. This is the report of ${time}.` : `Updated ${time}`;
  status.classList.toggle("stale", isStale);
}

async function updateReport() {
  try {
    const response = await fetch("?update=true", { cache: "no-store", signal: AbortSignal.timeout(UPDATE_TIMEOUT_MILLISECONDS) });
    const newMain = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main[data-rendered-at]");
    if (!response.ok || !newMain) throw new Error(`The server answered with status ${response.status}.`);
    replaceContent(document.adoptNode(newMain));
    await drawVisibleFigures();
    showLiveStatus(false);
  } catch {
    showLiveStatus(true);
  }
}

function scheduleUpdate() {
  setTimeout(() => updateReport().then(scheduleUpdate), 1000 * document.body.dataset.refreshSeconds);
}

document.addEventListener("toggle", drawVisibleFigures, true);
document.addEventListener("change", (event) => drawFigure(event.target.closest("figure")));
document.addEventListener("click", selectSeries);
darkThemeQuery.addEventListener("change", redrawAllFigures);
touchQuery.addEventListener("change", redrawAllFigures);
drawVisibleFigures().then(() => {
  document.body.dataset.drawn = "true";
  if (document.body.dataset.refreshSeconds) {
    showLiveStatus(false);
    scheduleUpdate();
  }
});
