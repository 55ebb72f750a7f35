// Lets every table be sorted, filtered and saved. The page reads the same without it.
const UNITS = { "µs": 1e-3, ms: 1, s: 1e3 };
const PREFIXES = " kMGTP";
const FILTER_FROM_ROWS = 9;

// The first figure of a cell, in a unit that its whole column shares. NaN if it has none.
function figure(text) {
  const [, digits, unit = ""] = text.match(/^<?([+-]?\d[\d,]*\.?\d*(?:e[+-]?\d+)?) ?(\S+)?/) ?? [];
  const prefix = unit.match(/^([kMGTP])(B|FLOP)/);
  const scale = prefix ? 1000 ** PREFIXES.indexOf(prefix[1]) : Object.hasOwn(UNITS, unit) ? UNITS[unit] : 1;
  return digits ? scale * digits.replaceAll(",", "") : NaN;
}

// Each click goes on to the next of: ascending, descending, as written. Unknown figures stay last.
function sort(table, header, written) {
  const order = { ascending: "descending", descending: null, null: "ascending" }[header.ariaSort];
  for (const other of header.parentNode.cells) other.ariaSort = other === header ? order : null;
  const text = (row) => row.cells[header.cellIndex].textContent;
  const sign = order === "ascending" ? 1 : -1;
  const byFigure = (a, b) => isNaN(figure(a)) - isNaN(figure(b)) || sign * (figure(a) - figure(b));
  const byText = (a, b) => sign * a.localeCompare(b, "en", { numeric: true });
  const compare = (a, b) => (header.matches(".n") && byFigure(a, b)) || byText(a, b);
  table.tBodies[0].append(...(order ? [...written].sort((a, b) => compare(text(a), text(b))) : written));
}

function filter(rows, typed) {
  const words = typed.toLowerCase().split(/\s+/);
  for (const row of rows) {
    const text = [...row.cells].map((cell) => cell.textContent.toLowerCase()).join(" ");
    row.hidden = !words.every((word) => text.includes(word));
  }
}

function save(table, title) {
  const field = ({ textContent: text }) => {
    const formula = /^[=+\-@\t\r]/.test(text) && !/^[+-][\d,.]+(%| [µm]?s)?$/.test(text);
    return `"${formula ? "'" : ""}${text === "–" ? "" : text.replaceAll('"', '""')}"`;
  };
  const lines = [...table.rows].filter((row) => !row.hidden).map((row) => [...row.cells].map(field).join(","));
  const href = URL.createObjectURL(new Blob(["\ufeff", lines.join("\r\n"), "\r\n"], { type: "text/csv" }));
  element("a", { href, download: `${title.toLowerCase().replace(/\W+/g, "-")}.csv` }).click();
}

function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

for (const table of document.querySelectorAll("table.grid")) {
  const box = table.closest("details");
  const title = box.querySelector("summary").textContent;
  const written = [...table.tBodies[0].rows];
  for (const header of written.length > 1 ? table.tHead.rows[0].cells : []) {
    const onclick = () => sort(table, header, written);
    header.replaceChildren(element("button", { textContent: header.textContent, onclick }));
  }
  const tools = element("div", { className: "tools" });
  if (written.length >= FILTER_FROM_ROWS) {
    const oninput = (event) => filter(written, event.target.value);
    tools.append(element("input", { type: "search", placeholder: "Filter", ariaLabel: `Filter ${title}`, oninput }));
  }
  tools.append(element("button", { textContent: "CSV", title: "Save the rows shown", onclick: () => save(table, title) }));
  table.parentNode.before(tools);
}
