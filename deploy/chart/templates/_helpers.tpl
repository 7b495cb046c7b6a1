{{- define "gpumon.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false  # a Service named gpumon would set GPUMON_PORT
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "gpumon.confined" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: { drop: [ALL] }
seccompProfile: { type: RuntimeDefault }
{{- end }}

{{/* A value as text. Helm reads a number in a values file as a float, and prints it as 2e+09. */}}
{{- define "gpumon.text" -}}
{{ kindIs "string" . | ternary . (toJson .) }}
{{- end }}

{{/*
Describes a component, as JSON. It takes the component's `values`, the chart's own `variables`, and
in `listener` the name of the variable that has the address to listen on.
*/}}
{{- define "gpumon.component" -}}
{{- $given := dict }}
{{- range $name, $value := .values.env }}
  {{- if not (kindIs "invalid" $value) }}
    {{- $_ := set $given $name (include "gpumon.text" $value) }}
  {{- end }}
{{- end }}
{{- $variables := dict }}
{{- range list (dict "POD_IP" (dict "fieldPath" "status.podIP")) .variables $given }}
  {{- range $name, $value := . }}{{ $_ := set $variables $name $value }}{{ end }}
{{- end }}
{{- $listener := get $variables .listener | trim }}
{{- if not (regexMatch "^((.*:)?[0-9]+)?$" $listener) }}
  {{- fail (printf "%s is %q. Write it as ADDRESS:PORT." .listener $listener) }}
{{- end }}
{{- $address := regexReplaceAll ":?[0-9]+$" $listener "" | trimAll "[]" | lower }}
{{- dict
  "secret" (include "gpumon.text" (.values.secret | default ""))
  "variables" $variables
  "defaultListener" (hasKey $given .listener | ternary "" .listener)
  "port" (regexFind "[0-9]+$" $listener)
  "reachable" (not (regexMatch "^(|127\\..*|::1|localhost\\.?)$" $address))
  | toJson }}
{{- end }}

{{- define "gpumon.agent" -}}
{{- $agent := .Values.agent }}
{{- /* The agent sees every GPU and reserves none. */}}
{{- $variables := dict
  "GPUMON_HOSTNAME" (dict "fieldPath" "spec.nodeName")
  "GPUMON_PROMETHEUS" "0.0.0.0:9835"
  "NVIDIA_VISIBLE_DEVICES" "all" }}
{{- if $agent.mig }}{{ $_ := set $variables "NVIDIA_MIG_MONITOR_DEVICES" "all" }}{{ end }}
{{- if $agent.dcgmNames }}{{ $_ := set $variables "GPUMON_DCGM_NAMES" "true" }}{{ end }}
{{- include "gpumon.component" (dict "values" $agent "variables" $variables "listener" "GPUMON_PROMETHEUS") }}
{{- end }}

{{/* An affinity could name both labels, but the operator waits only for pods with a nodeSelector. */}}
{{- define "gpumon.nodeLabel" -}}
{{- $client := "nvidia.com/gpu.deploy.client" }}
{{- $older := "nvidia.com/gpu.deploy.dcgm-exporter" }}
{{- $labels := dict }}
{{- if not .Values.agent.nodeLabel }}
  {{- range (lookup "v1" "Node" "" "").items }}{{ $_ := merge $labels (.metadata.labels | default dict) }}{{ end }}
{{- end }}
{{- .Values.agent.nodeLabel | default (and (hasKey $labels $older) (not (hasKey $labels $client)) | ternary $older $client) }}
{{- end }}

{{/* The keys of a component's container that give gpumon its settings. */}}
{{- define "gpumon.settings" -}}
{{- with .defaultListener -}}
# A pod with an IPv6 address is not reached on 0.0.0.0.
command:
  - sh
  - -c
  - 'case $POD_IP in *:*) export {{ . }}="[::]:${ {{- . }}##*:}" ;; esac; exec gpumon "$@"'
  - gpumon
{{ end -}}
{{- with .secret -}}
# gpumon reads the secret's key .env as a file. Its other keys are variables.
workingDir: /etc/gpumon-secret
envFrom:
  - secretRef: { name: {{ quote . }} }
{{ end -}}
env:
  {{- range $name, $value := .variables }}
  {{- if kindIs "map" $value }}
  - { name: {{ quote $name }}, valueFrom: { fieldRef: { fieldPath: {{ $value.fieldPath }} } } }
  {{- else }}
  - { name: {{ quote $name }}, value: {{ quote $value }} }
  {{- end }}
  {{- end }}
{{- end }}
