{{- if not (or .Values.tlsSecret .Values.allowPlaintext) }}{{ fail "set tlsSecret, or allowPlaintext: true" }}{{ end }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty .Values.tlsSecret) -}}
# Headless, because a client is given every coordinator's name and finds the leader itself.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "apportion.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "apportion.labels" . | nindent 4 }}
  ports:
    - { name: grpc, port: 7450 }
    - { name: http, port: 7451 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "apportion.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "apportion.labels" . | nindent 6 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "apportion.labels" . | nindent 4 }}
spec:
  serviceName: {{ .Release.Name }}
  replicas: {{ .Values.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "apportion.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "apportion.labels" . | nindent 8 }}
      annotations:
        # A new configuration restarts the coordinators one at a time, which running jobs survive.
        apportion.config: {{ list (include "apportion.config" .) .Values.executorTemplate | toJson | sha256sum }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "apportion.labels" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: coordinator
          image: {{ required "set image" .Values.image | quote }}
          args: [serve, --config, /etc/apportion/apportion.toml]
          env:
            - { name: APPORTION__SERVER__GRPC, value: "0.0.0.0:7450" }
            - { name: APPORTION__SERVER__HTTP, value: "0.0.0.0:7451" }
            - name: APPORTION__SERVER__DATABASE
              valueFrom:
                secretKeyRef: { name: {{ required "set databaseSecret" .Values.databaseSecret | quote }}, key: url }
            {{- if .Values.tlsSecret }}
            - { name: APPORTION__SERVER__TLS__CERT, value: /etc/tls/tls.crt }
            - { name: APPORTION__SERVER__TLS__KEY, value: /etc/tls/tls.key }
            {{- else }}
            - { name: APPORTION__SERVER__ALLOW_PLAINTEXT, value: "true" }
            {{- end }}
            {{- range $name, $value := .Values.env }}
            - { name: {{ quote $name }}, value: {{ quote $value }} }
            {{- end }}
          ports:
            - { name: grpc, containerPort: 7450 }
            - { name: http, containerPort: 7451 }
          startupProbe: { httpGet: { path: /healthz, port: http, scheme: {{ $scheme }} }, periodSeconds: 2, failureThreshold: 150 }
          livenessProbe: { httpGet: { path: /healthz, port: http, scheme: {{ $scheme }} }, timeoutSeconds: 5 }
          readinessProbe: { httpGet: { path: /readyz, port: http, scheme: {{ $scheme }} }, periodSeconds: 2 }
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/apportion }
            - { name: home, mountPath: /var/lib/apportion }
            - { name: admin, mountPath: /var/lib/apportion/admin-token, subPath: token }
            {{- if .Values.tlsSecret }}
            - { name: tls, mountPath: /etc/tls }
            {{- end }}
      volumes:
        - { name: config, configMap: { name: {{ .Release.Name }} } }
        - { name: home, emptyDir: {} }
        - { name: admin, secret: { secretName: {{ .Values.adminTokenSecret | default (printf "%s-admin" .Release.Name) }} } }
        {{- if .Values.tlsSecret }}
        - { name: tls, secret: { secretName: {{ .Values.tlsSecret }} } }
        {{- end }}
