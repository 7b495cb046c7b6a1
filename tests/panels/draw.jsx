// Draws a dashboard's panels with Grafana's own libraries, from data frames that Python made.
import * as data from "@grafana/data";
import { BigValue, PanelChrome, TimeSeries } from "@grafana/ui";
import { TableNG } from "@grafana/ui/unstable";
import { createRoot } from "react-dom/client";
import { lastValueFrom } from "rxjs";

const ROW_PIXELS = 38;
const theme = data.createTheme({ colors: { mode: "dark" } });
const unchanged = (value) => value;

data.standardTransformersRegistry.setInit(() => {
  const each = [...new Set(Object.values(data.standardTransformers))];
  return each.map((one) => ({ id: one.id, name: one.name, transformation: async () => one }));
});

// In Grafana each panel's plugin registers its options.
const option = (path, isCustom) => ({
  id: isCustom ? `custom.${path}` : path,
  ...{ name: path, path, isCustom, process: unchanged, shouldApply: () => true },
});
const standard = "displayName unit decimals noValue mappings thresholds color links min max";
const custom = "width minWidth align wrapText cellOptions filterable";
const lines = "lineWidth spanNulls axisSoftMin axisSoftMax";
const fieldConfigRegistry = new data.FieldConfigOptionsRegistry(() => [
  ...standard.split(" ").map((path) => option(path, false)),
  ...`${custom} ${lines}`.split(" ").map((path) => option(path, true)),
]);
const pluginDefaults = {
  table: { custom: { align: "auto", cellOptions: { type: "auto" } } },
  timeseries: { color: { mode: "palette-classic" }, custom: {} },
  stat: { custom: {} },
};

async function prepare(panel) {
  const frames = panel.frames.map(data.createDataFrame);
  const made = await lastValueFrom(data.transformDataFrame(panel.transformations ?? [], frames));
  const own = panel.fieldConfig?.defaults ?? {};
  const usual = pluginDefaults[panel.type];
  const defaults = { ...usual, ...own, custom: { ...usual.custom, ...own.custom } };
  const fieldConfig = { overrides: [], ...panel.fieldConfig, defaults };
  const context = { fieldConfigRegistry, replaceVariables: unchanged, theme, timeZone: "utc" };
  return { series: data.applyFieldOverrides({ data: made, fieldConfig, ...context }), fieldConfig };
}

const shown = (field, value) => data.formattedValueToString(field.display(value));

function stat(panel, { series, fieldConfig }, size) {
  const { reduceOptions } = panel.options;
  const options = { data: series, fieldConfig, reduceOptions, replaceVariables: unchanged, theme };
  const values = data.getFieldDisplayValues(options).map((each) => each.display);
  const look = { colorMode: "value", graphMode: "none", textMode: "value", theme, ...size };
  return [values.map(data.formattedValueToString), <BigValue value={values[0]} {...look} />];
}

function table(_panel, { series }, size) {
  const read = series.map((frame) => {
    const names = frame.fields.map((field) => data.getFieldDisplayName(field, frame, series));
    const row = (_, at) => frame.fields.map((field) => shown(field, field.values[at]));
    return [names, ...Array.from({ length: frame.length }, row)];
  });
  data.cacheFieldDisplayNames(series);
  const drawn = <TableNG data={series[0]} {...size} enableVirtualization={false} />;
  return [read, series[0]?.length ? drawn : "No data"];
}

function timeseries(panel, { series }, size, timeRange) {
  const read = series.flatMap((frame) =>
    frame.fields
      .filter((field) => field.type === "number")
      .map((field) => [data.getFieldDisplayName(field, frame, series), field.values]),
  );
  const legend = { ...panel.options.legend, placement: "bottom", calcs: [] };
  const drawn = <TimeSeries frames={series} timeZone="utc" {...{ timeRange, legend, ...size }} />;
  return [Object.fromEntries(read), read.length ? drawn : "No data"];
}

// Returns what a user would read in each panel, by its title.
window.draw = async (panels, start, end) => {
  const [from, to] = [data.dateTime(start), data.dateTime(end)];
  const [read, drawn] = [{}, []];
  for (const panel of panels) {
    const { x, y, w, h } = panel.gridPos;
    const [width, height] = [(w * innerWidth) / 24 - 8, h * ROW_PIXELS - 8];
    const size = { width: width - 18, height: height - 50 };
    const how = { stat, table, timeseries }[panel.type];
    const [text, body] = how(panel, await prepare(panel), size, { from, to, raw: { from, to } });
    const style = { position: "absolute", left: (x * innerWidth) / 24 + 4, top: y * ROW_PIXELS };
    read[panel.title] = text;
    drawn.push(
      <div key={panel.title} style={style} data-panel={panel.title}>
        <PanelChrome title={panel.title} width={width} height={height}>
          {() => body}
        </PanelChrome>
      </div>,
    );
  }
  const { colors, typography } = theme;
  const look = { background: colors.background.canvas, color: colors.text.primary };
  Object.assign(document.body.style, look, { font: `14px ${typography.fontFamily}` });
  const page = <data.ThemeContext.Provider value={theme}>{drawn}</data.ThemeContext.Provider>;
  createRoot(document.body.appendChild(document.createElement("div"))).render(page);
  return read;
};
