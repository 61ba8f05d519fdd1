{{- if include "keyfill.hasAPIService" . -}}
# The webhook entries call the API server, which proxies them here and so proves who is calling.
# keyfill writes its CA here itself.
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1.admission.keyfill.io
  labels:
    {{- include "keyfill.labels" . | nindent 4 }}
spec:
  group: admission.keyfill.io
  version: v1
  groupPriorityMinimum: 100
  versionPriority: 100
  service:
    name: {{ include "keyfill.fullname" . }}
    namespace: {{ .Release.Namespace | quote }}
    port: {{ .Values.service.port }}
{{- end }}
