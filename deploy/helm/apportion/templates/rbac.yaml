apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "apportion.labels" . | nindent 4 }}
{{- if eq .Values.cluster.adapter "kubernetes" }}
{{- $namespaces := list .Values.cluster.kubernetes.namespace }}
{{- range .Values.tenants }}{{ $namespaces = append $namespaces .namespace }}{{ end }}
{{- if not (compact $namespaces) }}{{ fail "set cluster.kubernetes.namespace, or a namespace for each tenant" }}{{ end }}
{{- range $namespace := compact $namespaces | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $.Release.Namespace }}-{{ $.Release.Name }}
  namespace: {{ $namespace }}
  labels: {{- include "apportion.labels" $ | nindent 4 }}
rules:
  - { apiGroups: [""], resources: [pods], verbs: [create, get, list, watch, delete] }
  - { apiGroups: [""], resources: [pods/log], verbs: [get] }
  - { apiGroups: [""], resources: [secrets], verbs: [create, delete] }
  {{- if $.Values.cluster.warm }}
  - { apiGroups: [""], resources: [pods/attach], verbs: [create, get] }
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $.Release.Namespace }}-{{ $.Release.Name }}
  namespace: {{ $namespace }}
  labels: {{- include "apportion.labels" $ | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $.Release.Namespace }}-{{ $.Release.Name }} }
subjects:
  - { kind: ServiceAccount, name: {{ $.Release.Name }}, namespace: {{ $.Release.Namespace }} }
{{- end }}
{{- end }}
