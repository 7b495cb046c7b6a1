#!/bin/sh
# Starts Grafana's container: renders the provisioning files for one store, then runs "$@".
set -eu
here=$(dirname "$0")
cd "$GF_PATHS_PROVISIONING"
mkdir -p alerting dashboards datasources plugins
cp "$here/dashboards.yml" dashboards/gpumon.yml
cp "$here/$GPUMON_STORE/datasource.yml" datasources/gpumon.yml

# Grafana expands no variable in an alert's query.
if [ -f "$here/$GPUMON_STORE/alerts.json" ]; then
    series=$(printf %s "$GPUMON_SERIES_NAME" | sed 's/[&/]/\\&/g')
    sed "s/gpuseries/$series/g" "$here/$GPUMON_STORE/alerts.json" >alerting/gpumon.json
fi

cd "$OLDPWD"
export GPUMON_DASHBOARDS="$here/$GPUMON_STORE/dashboards"
export GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH="$GPUMON_DASHBOARDS/fleet.json"
exec "$@"
