// Lets every table be sorted, filtered and saved. The page reads the same without it.
const UNKNOWN = "–";
// Each unit, to the one in which its column is compared and saved, and its size in that.
const UNITS = new Map([
  ...Object.entries({ ns: 1e-6, µs: 1e-3, ms: 1, s: 1e3, min: 6e4, h: 36e5 }).map(([name, ms]) => [name, ["ms", ms]]),
  ...["B", "B/s", "FLOP", "FLOP/s"].flatMap((unit) =>
    ["", ..."kMGTP"].map((prefix, power) => [prefix + unit, [unit, 1000 ** power]]),
  ),
  ...[..."KMGT"].map((prefix, power) => [`${prefix}iB`, ["B", 1024 ** (power + 1)]]),
  ["%", ["%", 1]],
  ["×", ["", 1]],
]);
const FIGURE = /^([<>±≤≥~] ?)?([+-]?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?(?:e[+-]?\d+)?)(?=$|[\s%×,]) ?([^\s,]*)(.*)/s;

function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

// Without the characters that only steer how a line is broken or ordered.
function plain(text) {
  return text.replace(/[\u00ad\u200b\u2060\ufeff\u202a-\u202e\u2066-\u2069]/g, "").replace(/\p{Zs}/gu, " ").trim();
}

const texts = (row) => [...row.cells].map((cell) => plain(cell.textContent));
const isKnown = (text) => text !== "" && text !== UNKNOWN;

// The figure that a cell starts with, if any. In "1.2 to 3.4 s", it has the unit of the interval's end.
function figure(text) {
  const [, bound = "", digits, word, rest] = text.replace("−", "-").match(FIGURE) ?? [];
  if (!digits) return null;
  const end = word === "to" ? figure(rest.trim()) : null;
  const [unit, size] = end ? [end.unit, end.size] : (UNITS.get(word) ?? ["", 1]);
  const bare = digits.replaceAll(",", "");
  const alone = !bound && !rest && (!word || UNITS.has(word));
  return { bare, unit, size, alone, value: size * bare * (bound.startsWith("<") ? 1 - 1e-9 : 1) };
}

// Each click goes on to the next of: ascending, descending, as written. Words follow figures, and unknowns are last.
function sort(table, header, written) {
  const order = { ascending: "descending", descending: null, null: "ascending" }[header.ariaSort];
  for (const other of header.parentNode.cells) other.ariaSort = other === header ? order : null;
  const sign = { ascending: 1, descending: -1, null: 0 }[order];
  const keyed = written.map((row) => {
    const text = texts(row)[header.cellIndex] ?? "";
    const values = text.split(" to ").map((part, index) => figure(index ? part : text)?.value);
    return { row, text, values, group: values[0] !== undefined ? 0 : isKnown(text) ? 1 : 2 };
  });
  const byValue = (a, b) =>
    a.values[0] - b.values[0] || a.values[1] - b.values[1] || a.text.localeCompare(b.text, "en", { numeric: true });
  if (order) keyed.sort((a, b) => a.group - b.group || sign * byValue(a, b));
  table.tBodies[0].append(...keyed.map(({ row }) => row));
}

// So that what a keyboard has finds what the page shows: "us" finds "µs", and "49152" finds "49,152".
function searchable(text) {
  return plain(text).toLowerCase().replace(/[µμ]/g, "u").replaceAll("×", "x").replace(/(\d),(?=\d{3})/g, "$1");
}

function filter(rows, typed, counter) {
  const words = searchable(typed).split(/\s+/).filter(Boolean);
  for (const row of rows) {
    const text = words.length ? searchable(texts(row).join(" ")) : "";
    row.hidden = !words.every((word) => text.includes(word));
  }
  const all = `${rows.length.toLocaleString("en")} row${rows.length === 1 ? "" : "s"}`;
  const shown = rows.filter((row) => !row.hidden).length.toLocaleString("en");
  counter.textContent = words.length ? `${shown} of ${all}` : all;
  counter.classList.toggle("filtered", words.length > 0);
}

// A column's heading, and what to save for each cell. Figures of one kind are numbers, with their unit in the heading.
function savedColumn(heading, cells, flushRight) {
  const figures = cells.filter(isKnown).map(figure);
  const units = new Set(figures.filter((one) => one?.alone).map((one) => one.unit));
  const numeric = units.size === 1 && (flushRight || figures.every((one) => one?.alone));
  const [unit] = numeric ? units : [];
  const saved = (text) => {
    const one = numeric && figure(text);
    if (!one?.alone) return isKnown(text) ? text : "";
    return one.size === 1 ? one.bare.replace(/^\+/, "") : String(Number(one.value.toPrecision(12)));
  };
  return { heading: unit && unit !== heading ? `${heading} (${unit})` : heading, saved };
}

function csvField(text) {
  const formula = /^[=+\-@]/.test(text) && !/^-\d+(\.\d+)?(e[+-]?\d+)?$/.test(text);
  return `"${formula ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

function save(table, about, name) {
  const rows = [...table.tBodies[0].rows];
  const cells = rows.map(texts);
  const columns = table.tHead
    ? texts(table.tHead.rows[0]).map((heading, index) =>
        savedColumn(heading, cells.map((row) => row[index] ?? ""), table.tHead.rows[0].cells[index].matches(".n")),
      )
    : ["Name", "Value"].map((heading) => savedColumn(heading, [], false));
  const added = about.filter(([key]) => !columns.some(({ heading }) => heading.toLowerCase() === key));
  // A heading that comes twice, such as "Share", belongs to the column before it.
  const headings = columns.map(({ heading }, at) =>
    at && columns.filter((other) => other.heading === heading).length > 1 ? `${columns[at - 1].heading}: ${heading}` : heading,
  );
  const lines = [[...added.map(([key]) => key), ...headings]];
  for (const row of cells.filter((_, index) => !rows[index].hidden)) {
    lines.push([...added.map(([, value]) => plain(value)), ...columns.map(({ saved }, at) => saved(row[at] ?? ""))]);
  }
  // Without the byte order mark, Excel would not read the file as UTF-8.
  const text = `\ufeff${lines.map((line) => line.map(csvField).join(",")).join("\r\n")}\r\n`;
  element("a", { href: URL.createObjectURL(new Blob([text], { type: "text/csv" })), download: name }).click();
}

const fileNames = new Set();

// No two tables of a page have the same. The lengths keep it under a file system's 255 bytes.
function fileName(owner, title) {
  const words = (text) => {
    const letters = [...plain(text).toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "-")];
    return letters.slice(0, /^[ -~]*$/.test(text) ? 100 : 30).join("").replace(/^-|-$/g, "");
  };
  const stem = [owner, title].map(words).filter(Boolean).join("-") || "table";
  let name = stem;
  for (let number = 2; fileNames.has(name); number++) name = `${stem}-${number}`;
  fileNames.add(name);
  return `${name}.csv`;
}

for (const table of document.querySelectorAll("table")) {
  const title = table.closest("details").querySelector("summary").textContent;
  const written = [...table.tBodies[0].rows];
  for (const header of table.tHead && written.length > 1 ? table.tHead.rows[0].cells : []) {
    const button = element("button", { onclick: () => sort(table, header, written) });
    button.append(...header.childNodes);
    header.append(button);
  }
  const experiment = table.closest("[data-experiment]")?.dataset.experiment;
  const about = new Map(experiment ? [["experiment", experiment]] : []);
  for (const pair of JSON.parse(table.closest("[data-about]")?.dataset.about ?? "[]")) about.set(...pair);
  const name = fileName(about.get("job") ?? ([...about.values()].join(" ") || table.closest("section").id), title);
  const counter = element("output");
  const oninput = (event) => filter(written, event.target.value, counter);
  const tools = element("div", { className: "tools" });
  tools.append(
    counter,
    element("input", { type: "search", placeholder: "Filter", ariaLabel: `Filter ${title}`, oninput }),
    element("button", { textContent: "CSV", title: "Save the rows shown", onclick: () => save(table, [...about], name) }),
  );
  table.parentNode.before(tools);
  filter(written, "", counter);
}
