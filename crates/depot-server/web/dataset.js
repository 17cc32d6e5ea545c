// One version of a dataset. Opening it computes nothing.

import { actions, describe, materialize, selectAll, unpin } from "./actions.js";
import { get, isDerived, me, route, sql } from "./api.js";
import {
  badge,
  button,
  bytes,
  capital,
  card,
  count,
  datasetHref,
  datasetLink,
  empty,
  grid,
  h,
  href,
  icon,
  later,
  notice,
  put,
  table,
  time,
} from "./dom.js";
import { profileCard, relatedCard } from "./discover.js";
import { lineageGraph } from "./graph.js";

const SAMPLE = 10;
const VERSIONS = 12;
const FILES = 200;

function stateOf(it, versions) {
  if (!it.readable) return "unreadable";
  if (it.version === null) return "collected";
  const listed = versions.find(({ version }) => version === it.version);
  return (
    listed?.state ?? (it.failure ? "failed" : it.rows === null && isDerived(it) ? "announced" : "materialized")
  );
}

function warnings(it, newest) {
  return [
    it.state === "unreadable" &&
      notice("warn", h("b", "You cannot read this dataset. "), "One of its inputs is not shared with you."),
    it.state === "collected" && notice("warn", "Every version of this dataset has been collected."),
    it.frozen && notice("warn", h("b", "Frozen. "), `It gets no new versions until it is redefined: ${it.frozen}`),
    it.failure && notice("bad", h("p.strong", "The last computation failed"), h("p", it.failure)),
    newest &&
      it.version &&
      !it.isNewest &&
      notice(
        "info",
        `This is version ${it.version}. `,
        h("a", { href: datasetHref(it.dataset) }, `Go to the newest, version ${newest}`),
      ),
  ];
}

function sample(it) {
  if (it.kind === "virtual" && it.state !== "materialized") {
    const show = async () => put(box, grid(await sql(`${selectAll(it)} LIMIT ${SAMPLE}`)));
    const text = "It is virtual: its rows are computed for each reader.";
    const box = h("div", empty("virtual", "No rows are stored", text, button("", "Compute and show", show)));
    return card("Sample", box);
  }
  if (it.state !== "materialized") {
    const text =
      it.state === "materializing"
        ? "It is being computed now."
        : "Its inputs are fixed, and its rows are computed when someone asks for them.";
    return card(
      "Sample",
      empty(
        "derived",
        "No rows are stored",
        text,
        button("", "Compute and show", () => materialize(it)),
      ),
    );
  }
  // SQL sees such files as rows of their bytes, which the list of files shows better.
  if (it.kind === "raw" && it.fields.map(({ name }) => name).join() === "path,size,content") return null;
  const extent = it.rows > SAMPLE ? `${SAMPLE} of ${count(it.rows, "row")}` : it.rows !== null && count(it.rows, "row");
  return card(
    "Sample",
    later(async () => grid(await sql(`${selectAll(it)} LIMIT ${SAMPLE}`))),
    h("small", extent),
  );
}

function files(it) {
  const columns = [
    ["File", ({ file }) => file, ".wide"],
    ["Size", (file) => bytes(file.bytes), ".number"],
    ["SHA-256", ({ sha256 }) => h("code", { title: sha256 }, sha256.slice(0, 12))],
  ];
  const list = async () => {
    const all = await get(`${route(it.dataset, it.version)}/sources`);
    put(extent, all.length > FILES && `${FILES} of `, count(all.length, "file"));
    return table(columns, all.slice(0, FILES));
  };
  const extent = h("small");
  return card(it.kind === "raw" ? "Files" : "Source files", later(list), extent);
}

function schema(it) {
  if (it.fields.length === 0)
    return it.readable && card("Schema", h("p.pad.muted", "The columns are not known until a version is computed."));
  const columns = [
    ["Column", ({ name }) => h("span.strong", name)],
    ["Type", ({ type, nullable }) => h("code", type, !nullable && " NOT NULL")],
    ["Description", ({ comment }) => comment ?? h("span.muted", "–"), ".wide"],
  ];
  const rules = it.constraints.length > 0 && h("pre.foot", it.constraints.join("\n"));
  return card("Schema", [table(columns, it.fields), rules], h("small", count(it.fields.length, "column")));
}

function transformation(it) {
  const source = it.sql ?? it.python;
  const log = it.log && h("details.foot", h("summary", "Log"), h("pre", it.log));
  return source && card("Transformation", [h("pre", source.trim()), log], h("small", it.sql ? "SQL" : "Python"));
}

function about(it) {
  const lines = (items, draw = (text) => text) => (items.length > 0 ? items.map((item) => h("div", draw(item))) : null);
  const facts = [
    ["Owner", it.owner],
    ["Access", capital(it.access)],
    ["Licence", it.licence ?? h("span.muted", "Not stated")],
    ["Retention", it.retention === "all" ? "All versions" : capital(it.retention)],
    ["References", isDerived(it) ? capital(it.refs) : null],
    ["Inputs", lines(it.inputs, datasetLink)],
    ["Format", it.format],
    ["Staleness", it.max_staleness && `At most ${it.max_staleness}`],
    ["Volatile", it.volatile ? "Yes, so it is never evicted" : null],
    ["Revision", it.revision || null],
    ["Partitioned", lines(it.partitioned_by)],
    ["Sorted", lines(it.sorted_by)],
    ["Pipeline", it.pipeline],
  ];
  const list = h(
    "dl",
    facts.filter(([, value]) => value !== null).map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
  return card("About", list, h("a.small", { href: href("audit", { dataset: it.dataset }) }, "Activity"));
}

function timeline(it, versions, pins) {
  const pinLine = (pin) =>
    h(
      "div.pin",
      icon("pin"),
      h("span.grow", h("b", pin.label), ` ${pin.strength}, ${pin.holder}`),
      pin.holder === me.user && button(".small", "Unpin", () => unpin(pin)),
    );
  const pinsOf = (entry) => pins.filter((pin) => pin.version === entry.version);
  const item = (entry) =>
    h(
      "li",
      { "data-state": entry.state },
      h(
        "a",
        { href: datasetHref(it.dataset, entry.version), "aria-current": entry.version === it.version && "true" },
        h(
          "span.row",
          h("b.grow", `Version ${entry.version}`),
          h("small", entry.rows !== null ? count(entry.rows, "row") : entry.state),
        ),
        h("small", `${entry.author} · ${entry.operation}`),
        h("small", time(entry.time)),
        entry.message && h("small.message", entry.message),
      ),
      pinsOf(entry).map(pinLine),
    );
  const box = h("div");
  const draw = (most) => {
    const shown = versions
      .toReversed()
      .filter((entry, at) => at < most || entry.version === it.version || pinsOf(entry).length > 0);
    const more =
      shown.length < versions.length &&
      h(
        "div.foot.pad",
        button(".small", "Show older versions", () => draw(most + 100)),
      );
    return put(box, h("ol.timeline", shown.map(item)), more);
  };
  return versions.length > 0 && card("Versions", draw(VERSIONS), h("small", versions.length));
}

export async function datasetPage(_query, selector) {
  const [{ rows, fields, right, readable }, allPins] = await Promise.all([get(route(selector)), get("/pins")]);
  const it = { ...rows[0], fields, right, readable };
  // A pin outlives its dataset, which then has no list of versions.
  const unlisted = (error) => (error.kind === "NotFound" ? [] : Promise.reject(error));
  const versions = readable ? await get(`${route(it.dataset)}/versions`).catch(unlisted) : [];
  const newest = versions.at(-1)?.version;
  Object.assign(it, { state: stateOf(it, versions), isNewest: it.version === newest });
  const pins = allPins.filter((pin) => pin.dataset === it.dataset && !pin.dropped);
  const version = `${it.dataset}@${it.version}`;
  const hasVersion = it.version !== null;
  const edit =
    right === "own" && button(".link", it.comment ? "Edit description" : "Add a description", () => describe(it));
  const graph = async () => lineageGraph(await get(`${route(it.dataset, it.version)}/graph`));
  const title = h(
    "div.grow",
    h(
      "small.crumbs",
      h("a", { href: "#/" }, "Datasets"),
      " / ",
      it.kind === "table" ? "Table" : `${capital(it.kind)} dataset`,
    ),
    h(
      "div.row",
      h("h1", it.dataset),
      hasVersion && h("span.chip", `version ${it.version}`),
      badge(it.state),
      it.frozen && badge("frozen"),
    ),
  );
  return h(
    "div.stack",
    h(
      "div",
      h("div.heading", title, h("div.row", actions(it))),
      h("p.description", it.comment ? `${it.comment} ` : !edit && "No description.", edit),
    ),
    warnings(it, newest),
    h(
      "div.columns",
      h(
        "div.stack",
        hasVersion && [card("Lineage", later(graph)), it.kind === "raw" && files(it), sample(it)],
        !readable &&
          h(
            "div.card",
            empty("lock", "Its rows and versions are hidden", "Ask the owners of its inputs to share them with you."),
          ),
        transformation(it),
        schema(it),
        it.state === "materialized" && it.kind !== "raw" && [profileCard(version), relatedCard(version)],
        it.kind !== "raw" && it.sources.length > 0 && files(it),
      ),
      h("aside.stack", about(it), timeline(it, versions, pins)),
    ),
  );
}
