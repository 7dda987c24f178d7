apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "relay.name" . }}
  labels: {{- include "relay.labels" . | nindent 4 }}
spec:
  serviceName: {{ include "relay.name" . }}-nodes
  replicas: {{ .Values.replicas }}
  # A member that cannot start must not keep the others from starting. Updates still take one at a time.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "relay.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "relay.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- $annotations := deepCopy .Values.podAnnotations }}
      {{- if .Values.restartOnChange }}
      {{- $_ := set $annotations "checksum/config" (include "relay.config" . | sha256sum) }}
      {{- end }}
      annotations: {{- toYaml $annotations | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      imagePullSecrets: {{- toYaml .Values.image.pullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      affinity:
        {{- if .Values.affinity }}
        {{- toYaml .Values.affinity | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "relay.selector" . | nindent 20 }}
        {{- end }}
      containers:
        - name: relay
          image: {{ printf "%s:%s" .Values.image.repository .Values.image.tag | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve, --config, /etc/relay/relay.yaml]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: partner, containerPort: 8080}
            - {name: admin, containerPort: 8081}
            {{- if .Values.hopService.enabled }}
            - {name: hop, containerPort: 8082}
            {{- end }}
          {{- $scheme := include "relay.adminScheme" . | upper }}
          startupProbe:
            httpGet: {path: /healthz, port: admin, scheme: {{ $scheme }}}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: admin, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: admin, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          # Whole volumes, since a subPath never shows a change, and a reload would not see it.
          volumeMounts:
            - {name: data, mountPath: /var/lib/relay}
            - {name: config, mountPath: /etc/relay, readOnly: true}
            {{- range $folder, $_ := .Values.secrets }}
            - {name: secret-{{ $folder }}, mountPath: /secrets/{{ $folder }}, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "relay.name" . }}}
        {{- range $folder, $secret := .Values.secrets }}
        - name: secret-{{ $folder }}
          secret: {secretName: {{ $secret | quote }}, defaultMode: 288} # 0440
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.persistence.size | quote }}}
