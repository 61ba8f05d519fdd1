# As kubectl exports it.
apiVersion: external-secrets.io/v1
kind: ExternalSecret
metadata:
  name: db
  namespace: shop
  uid: 0b1c6a52-3c0e-4a53-9d0e-7f1f5d1d2a11
  resourceVersion: "812"
  labels: {app: shop, public: "no"}
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
    kubectl.kubernetes.io/last-applied-configuration: '{"kind":"ExternalSecret"}'
spec:
  refreshInterval: 15m0s
  secretStoreRef: {name: vault, kind: ClusterSecretStore}
  target: {name: db-login, creationPolicy: Owner, deletionPolicy: Retain}
  dataFrom:
    - extract: {key: shop/common}
    - extract: {key: settings, property: db, version: AWSPREVIOUS}
      sourceRef: {storeRef: {name: aws}}
  data:
    - secretKey: password
      remoteRef: {key: kv/data/shop/db, property: password, version: "3", conversionStrategy: Default, decodingStrategy: None, metadataPolicy: None}
    - secretKey: _keystore
      remoteRef: {key: shop/keystore, decodingStrategy: Base64}
      sourceRef: {storeRef: {name: ssm, kind: SecretStore}}
status: {refreshTime: "2026-01-01T00:00:00Z"}
---
apiVersion: external-secrets.io/v1beta1
kind: ExternalSecret
metadata:
  name: repo
  namespace: team-a
  labels: {only: on-the-externalsecret}
  annotations: {argocd.argoproj.io/sync-wave: "-2"}
spec:
  refreshInterval: "0"
  secretStoreRef: {name: aws}
  target:
    template:
      engineVersion: v2
      mergePolicy: Merge
      metadata:
        labels: {argocd.argoproj.io/secret-type: repository}
      data:
        type: git
        settings.xml: |
          <server id="<vault:a#b>">
            <password>{{ .password | b64enc }}</password>
          </server>
  dataFrom:
    - extract: {key: repo}
---
apiVersion: external-secrets.io/v1
kind: ExternalSecret
metadata: {name: tls, namespace: web}
spec:
  secretStoreRef: {name: vault, kind: ClusterSecretStore}
  target:
    immutable: true
    template:
      type: kubernetes.io/tls
      data:
        tls.crt: "{{ .crt }}"
        tls.key: '{{ index . "private-key" | b64dec }}'
  data:
    - {secretKey: crt, remoteRef: {key: web/tls, property: 'tls\.crt'}}
    - {secretKey: private-key, remoteRef: {key: web/tls, property: tls.key}}
    - {secretKey: unused, remoteRef: {key: web/unused, property: a}}
---
apiVersion: v1
kind: Secret
metadata: {name: literal, namespace: shop}
stringData: {password: canary}
