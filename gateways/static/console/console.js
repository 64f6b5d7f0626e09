// The console's few behaviours. Pages ask for them with data- attributes.

function showWhatApplies() {
  for (const field of document.querySelectorAll("[data-when]")) {
    const control = field.closest("form").elements[field.dataset.when];
    const value = control?.type === "checkbox" ? (control.checked ? "True" : "False") : control?.value;
    field.hidden = !field.dataset.values.split(" ").includes(value);
  }
  for (const section of document.querySelectorAll("details:has(> .fields)")) {
    section.hidden = !section.querySelector(".field:not([hidden])");
  }
}

async function copy(button) {
  const source = button.parentElement.querySelector("code");
  if (navigator.clipboard) {
    await navigator.clipboard.writeText(source.textContent);
  } else {
    // Browsers offer the clipboard API only over HTTPS and on localhost.
    getSelection().selectAllChildren(source);
    document.execCommand("copy");
  }
  const icon = button.querySelector("span");
  icon.textContent = "check";
  setTimeout(() => (icon.textContent = "content_copy"), 1500);
}

let rowsAdded = 0;

function addRow(button) {
  const template = button.previousElementSibling;
  const key = `n${Date.now()}${rowsAdded++}`;
  template.insertAdjacentHTML("beforebegin", template.innerHTML.replaceAll(template.dataset.key, key));
  showWhatApplies();
  template.previousElementSibling.querySelector("input:not([type=hidden]), select")?.focus();
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.matches("[data-copy]")) copy(button);
  if (button?.matches("[data-add-row]")) addRow(button);
  if (button?.matches("[data-remove-row]")) button.closest(".row").remove();
});

document.addEventListener("change", ({ target }) => {
  showWhatApplies();
  if (target.type !== "search") target.closest("[data-submit-on-change]")?.requestSubmit();
});

// A second click while the first is on its way would create a second record.
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  if (form.ariaBusy) event.preventDefault();
  form.ariaBusy = "true";
});

addEventListener("pageshow", () => {
  for (const form of document.forms) form.ariaBusy = null;
});

document.addEventListener("DOMContentLoaded", () => {
  showWhatApplies();
  // The address gains the tenant, so that reloading and going back show this one again.
  const url = document.querySelector("main[data-url]")?.dataset.url;
  if (url) history.replaceState(null, "", url + location.hash);
  if (document.querySelector(".reloads")) setTimeout(() => location.reload(), 2000);
  const chosen = document.querySelector(".tool-list [aria-current]");
  chosen?.parentElement.scrollTo(0, chosen.offsetTop - chosen.parentElement.clientHeight / 2);
  // Reloading must not send the form again and mint another secret.
  if (document.querySelector("[data-shown-once]")) history.replaceState(null, "", location.href);
});

// Charts

const SCALES = {
  count: [[1e6, "M"], [1e3, "k"], [1, ""]],
  bytes: [[1e12, " TB"], [1e9, " GB"], [1e6, " MB"], [1e3, " kB"], [1, " B"]],
  microseconds: [[1e6, " s"], [1e3, " ms"]],
};

function inUnits(value, unit) {
  const [size, name] = SCALES[unit].find(([size]) => value >= size) ?? SCALES[unit].at(-1);
  return value ? Number((value / size).toPrecision(3)) + name : "0";
}

function drawChart(canvas) {
  const { type, unit, labels, series } = JSON.parse(canvas.dataset.chart);
  const style = (name) => getComputedStyle(canvas).getPropertyValue(name);
  const datasets = series.map(({ label, data, colour }) => ({
    label,
    data: data.map((value) => value || null),
    minBarLength: 2,
    backgroundColor: style(`--chart-${colour}`),
    borderColor: style(`--chart-${colour}`),
    borderWidth: type === "line" ? 2 : 0,
    borderRadius: 2,
    cubicInterpolationMode: "monotone",
    // A lone value has no line to show it.
    pointRadius: ({ dataIndex: at }) => (!data[at - 1] && !data[at + 1] ? 3 : 0),
  }));
  const axis = { stacked: type === "bar", border: { display: false } };
  const ticks = { color: style("--ink-muted"), font: { family: "Inter", size: 11 } };
  Chart.getChart(canvas)?.destroy();
  new Chart(canvas, {
    type,
    data: { labels, datasets },
    options: {
      animation: false,
      maintainAspectRatio: false,
      interaction: { mode: "index", intersect: false },
      plugins: {
        legend: { display: false },
        tooltip: { callbacks: { label: ({ dataset, raw }) => `${dataset.label}: ${inUnits(raw, unit)}` } },
      },
      scales: {
        x: { ...axis, grid: { display: false }, ticks: { ...ticks, maxTicksLimit: 6, maxRotation: 0 } },
        y: {
          ...axis,
          beginAtZero: true,
          grid: { color: style("--line") },
          ticks: { ...ticks, maxTicksLimit: 5, precision: 0, callback: (value) => inUnits(value, unit) },
        },
      },
    },
  });
}

function drawCharts() {
  document.querySelectorAll("[data-chart]").forEach(drawChart);
}

addEventListener("load", () => {
  drawCharts();
  // The theme is a class of the root element.
  new MutationObserver(drawCharts).observe(document.documentElement, { attributeFilter: ["class"] });
});
