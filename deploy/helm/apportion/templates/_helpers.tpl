{{- define "apportion.labels" -}}
app.kubernetes.io/name: apportion
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "apportion.config" -}}
{{- $cluster := deepCopy .Values.cluster }}
{{- if eq $cluster.adapter "kubernetes" }}
{{- range $key := list "image" "namespace" }}
{{- if not (get $cluster.kubernetes $key) }}{{ $_ := unset $cluster.kubernetes $key }}{{ end }}
{{- end }}
{{- if .Values.executorTemplate }}{{ $_ := set $cluster.kubernetes "template" "/etc/apportion/executor.yaml" }}{{ end }}
{{- else }}
{{- $_ := unset $cluster "kubernetes" }}
{{- end }}
{{- toToml (dict "cluster" $cluster "tenants" .Values.tenants) }}
{{- end }}
