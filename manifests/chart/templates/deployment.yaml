{{- $name := include "keyfill.fullname" . -}}
{{- $env := .Values.extraEnv | default list -}}
{{- $setMemory := dig "limits" "memory" "" (.Values.resources | default dict) -}}
{{- range $env }}{{ if eq .name "GOMEMLIMIT" }}{{ $setMemory = false }}{{ end }}{{ end -}}
{{- if $setMemory -}}
{{- $limit := dict "resourceFieldRef" (dict "resource" "limits.memory" "divisor" "1") -}}
{{- $env = append $env (dict "name" "GOMEMLIMIT" "valueFrom" $limit) -}}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "keyfill.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "keyfill.selectorLabels" . | nindent 6 }}
  strategy:
    type: RollingUpdate
    {{- if .Values.hostNetwork }}
    # A new Pod may need the ports that an old one holds.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  template:
    metadata:
      labels:
        {{- merge (include "keyfill.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- with .Values.podSecurityContext }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: keyfill
          image: {{ include "keyfill.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --config
            - /etc/keyfill/config.yaml
            - --namespace
            - {{ .Release.Namespace | quote }}
            - --name
            - {{ $name }}
            - --log-level
            - {{ .Values.logLevel }}
            {{- if or .Values.webhook.clientCA .Values.webhook.clientName }}
            {{- $_ := required "webhook.clientName needs webhook.clientCA" .Values.webhook.clientCA }}
            - --client-ca
            - /etc/keyfill/client-ca.crt
            - --client-name
            - {{ required "webhook.clientCA needs webhook.clientName" .Values.webhook.clientName | quote }}
            {{- end }}
            {{- range include "keyfill.certsArgs" . | fromJsonArray }}
            - {{ . | quote }}
            {{- end }}
            {{- range $port, $default := dict "webhook" 9443 "metrics" 8080 "health" 8081 }}
            {{- if ne (int (get $.Values.ports $port)) $default }}
            - --{{ $port }}-addr
            - ":{{ get $.Values.ports $port }}"
            {{- end }}
            {{- end }}
            {{- if include "keyfill.hasAPIService" . }}
            - --aggregated
            {{- end }}
          {{- with $env }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: webhook, containerPort: {{ .Values.ports.webhook }}, protocol: TCP}
            - {name: metrics, containerPort: {{ .Values.ports.metrics }}, protocol: TCP}
            - {name: health, containerPort: {{ .Values.ports.health }}, protocol: TCP}
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- with .Values.securityContext }}
          securityContext:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          volumeMounts:
            # A folder, because the kubelet never updates a subPath mount and keyfill reloads the file.
            - {name: config, mountPath: /etc/keyfill, readOnly: true}
            {{- if .Values.serviceAccountTokens }}
            - {name: tokens, mountPath: /var/run/secrets/keyfill.io, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        {{- with .Values.serviceAccountTokens }}
        - name: tokens
          projected:
            sources:
              {{- range $file, $audience := . }}
              - serviceAccountToken: {path: {{ $file | quote }}, audience: {{ $audience | quote }}, expirationSeconds: 3600}
              {{- end }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{ $field }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "keyfill.selectorLabels" $ | nindent 14 }}
        {{- end }}
        {{- end }}
