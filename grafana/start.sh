#!/bin/sh
# Starts Grafana's container: renders the provisioning files for one store, then runs "$@".
set -eu
here=$(dirname "$0")
cd "$GF_PATHS_PROVISIONING"
mkdir -p alerting dashboards datasources pages plugins
cp "$here/dashboards.yml" dashboards/gpumon.yml
cp "$here/$GPUMON_STORE/datasource.yml" datasources/gpumon.yml

# Grafana expands no variable in an alert's query.
if [ -f "$here/$GPUMON_STORE/alerts.json" ]; then
    series=$(printf %s "$GPUMON_SERIES_NAME" | sed 's/[&/]/\\&/g')
    sed "s/gpuseries/$series/g" "$here/$GPUMON_STORE/alerts.json" >alerting/gpumon.json
fi

# Nor does it expand one in a dashboard. The Usage page links to gpumon's own pages.
export GPUMON_DASHBOARDS="$PWD/pages"
url=$(printf %s "${GPUMON_WEB_URL%/}" | sed 's/[&|]/\\&/g')
for file in "$here/$GPUMON_STORE"/dashboards/*.json; do
    sed "s|http://127.0.0.1:9836|$url|g" "$file" >"pages/$(basename "$file")"
done

cd "$OLDPWD"
export GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH="$GPUMON_DASHBOARDS/fleet.json"
exec "$@"
