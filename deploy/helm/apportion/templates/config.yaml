apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "apportion.labels" . | nindent 4 }}
data:
  apportion.toml: {{ include "apportion.config" . | quote }}
  executor.yaml: {{ toYaml .Values.executorTemplate | quote }}
{{- if not .Values.adminTokenSecret }}
{{- $name := printf "%s-admin" .Release.Name }}
{{- $earlier := lookup "v1" "Secret" .Release.Namespace $name }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "apportion.labels" . | nindent 4 }}
data:
  token: {{ dig "data" "token" (printf "apportion_%s" (randAlphaNum 48) | b64enc) $earlier }}
{{- end }}
