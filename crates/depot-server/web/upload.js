// Loading files into a dataset, or checking how they would be read.

import { call, get, isDerived, me, route } from "./api.js";
import {
  button,
  bytes,
  check,
  datasetHref,
  failure,
  field,
  h,
  heading,
  icon,
  loading,
  notice,
  put,
  select,
  table,
} from "./dom.js";

const MODES = [
  ["create", "Create a new dataset"],
  ["append", "Append to a dataset"],
  ["replace", "Replace a dataset's contents"],
];
const GUESS = ["", "Guess"];

const nameFor = (file) =>
  file.name
    .split(".")[0]
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, "_")
    .replace(/^_|_$/g, "")
    .replace(/^\d/, "_$&");

function readingOptions() {
  const separators = [GUESS, [",", "Comma"], [";", "Semicolon"], ["\t", "Tab"], ["|", "Bar"]];
  const dates = [GUESS, ["dmy", "Day, month, year"], ["mdy", "Month, day, year"], ["ymd", "Year, month, day"]];
  return h(
    "details",
    h("summary", "How to read the files"),
    h(
      "div.options",
      field("Separator", select({ name: "separator" }, separators)),
      field("Date format", select({ name: "date_format" }, dates)),
      field("Decimal mark", select({ name: "decimal" }, [GUESS, ["point", "Point"], ["comma", "Comma"]])),
      field("Encoding", h("input", { name: "encoding", placeholder: "Guess" })),
      field("Lines to skip", h("input", { name: "skip", type: "number", min: 0, placeholder: "Guess" })),
      field("Sheet", h("input", { name: "sheet", placeholder: "Name or number" })),
    ),
  );
}

function fieldsOf(values, files) {
  const given = ["separator", "date_format", "decimal", "encoding", "skip", "sheet"].filter((name) => values[name]);
  const read = given.map((name) => [name, name === "skip" ? Number(values[name]) : values[name]]);
  return {
    file: files.map((it) => it.name),
    size: files.map((it) => it.size),
    mode: values.mode,
    raw: Boolean(values.raw),
    evolve: Boolean(values.evolve),
    message: values.message || null,
    read: JSON.stringify(Object.fromEntries(read)),
  };
}

function outcomeView(outcome, name, isCheck) {
  const tone = outcome.notes.some((it) => it.startsWith("Warning")) ? "warn" : isCheck ? "info" : "good";
  const link = !isCheck && h("p", h("a", { href: datasetHref(name) }, `Open ${name}`));
  const columns = [
    ["Column", (it) => it.column],
    ["Type", (it) => h("code", it.type), ".wide"],
  ];
  return [
    notice(
      tone,
      h("p.strong", isCheck ? "The files can be loaded" : outcome.message),
      outcome.notes.map((it) => h("p", it)),
      link,
    ),
    outcome.rows?.[0]?.column !== undefined && h("div.card", table(columns, outcome.rows)),
  ];
}

export async function uploadPage(query) {
  const targets = (await get("/datasets")).filter((it) => !isDerived(it));
  const into = targets.find((it) => it.dataset === query.get("into"))?.dataset;
  const [chosen, destination, result] = [h("span.muted"), h("div.stack"), h("div.stack", { role: "status" })];
  const name = h("input", { name: "name", required: true, autocomplete: "off" });
  const fresh = [
    h(
      "div.pair.reversed",
      field("Namespace", select({ name: "namespace" }, me.namespaces, me.user)),
      field("Name", name),
    ),
    check("raw", [
      h("b", "Keep the files byte for byte"),
      h("small", "Makes a raw dataset, which takes files of any kind."),
    ]),
  ];
  const existing = [
    field(
      "Dataset",
      select(
        { name: "into", required: true },
        targets.map((it) => it.dataset),
        into,
      ),
    ),
    check("evolve", "Add the columns that the table lacks"),
  ];
  const drawDestination = () => put(destination, mode.value === "create" ? fresh : existing);
  const mode = select({ name: "mode", onchange: drawDestination }, MODES, into ? "append" : "create");

  const options = readingOptions();
  let suggested = "";
  const onchange = () => {
    const files = [...picker.files];
    put(
      chosen,
      files.map((it) => `${it.name} (${bytes(it.size)})`).join(", ") ||
        "CSV, JSON, Parquet, Arrow, Avro or xlsx, compressed or not",
    );
    if (files.length > 0 && name.value === suggested) name.value = suggested = nameFor(files[0]);
    put(result);
  };
  // It covers the drop zone, so the browser handles both a click and a drop.
  const picker = h("input", { type: "file", multiple: true, required: true, "aria-label": "Files", onchange });

  async function send(isCheck) {
    if (form.inert || !form.reportValidity()) return;
    const [values, files] = [Object.fromEntries(new FormData(form)), [...picker.files]];
    const dataset = values.into ?? `${values.namespace}.${values.name.trim()}`;
    values.raw ||= targets.some((it) => it.dataset === values.into && it.kind === "raw");
    const [body, focused] = [new Blob(files), document.activeElement];
    form.inert = true;
    put(result, loading(`${isCheck ? "Checking" : "Uploading"} ${bytes(body.size)}…`));
    try {
      const outcome = await call(
        "POST",
        `${route(dataset)}/files`,
        { ...fieldsOf(values, files), dry_run: isCheck },
        { body },
      );
      put(result, outcomeView(outcome, dataset, isCheck));
    } catch (error) {
      put(result, failure(error));
      // The service's hints name the command's flags, which are these fields.
      options.open ||= /--(separator|date-format|decimal|encoding|skip|sheet)\b/.test(error.hint ?? "");
    }
    form.inert = false;
    focused.focus();
    result.scrollIntoView({ block: "nearest" });
  }

  const onsubmit = (event) => {
    event.preventDefault();
    send(false);
  };
  const form = h(
    "form.card.pad.stack",
    { onsubmit },
    h("div.drop", icon("upload"), h("b", "Drop files here, or choose them"), chosen, picker),
    field("Mode", mode),
    destination,
    field("Message", h("input", { name: "message", placeholder: "Optional. Recorded on the new version" })),
    options,
    h(
      "div.row.end",
      button("", "Check first", () => send(true)),
      h("button.primary", "Upload"),
    ),
  );
  onchange();
  drawDestination();
  return h(
    "div.stack.narrow",
    heading("Upload", "Depot works out the format and the types, and tells you what it guessed."),
    form,
    result,
  );
}
