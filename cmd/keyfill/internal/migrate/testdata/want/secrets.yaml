apiVersion: v1
kind: Secret
metadata:
  name: db-login
  namespace: shop
  labels:
    app: shop
    public: "no"
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
    keyfill.io/from: |
      vault:kv/shop/common | sanitize
      aws.shop:shop/settings#db#AWSPREVIOUS | sanitize
    data.keyfill.io/password: vault:kv/shop/db#password#3
    keyfill.io/data: |
      _keystore: ssm:shop/keystore | base64decode
    keyfill.io/refresh: 15m
---
apiVersion: v1
kind: Secret
metadata:
  name: repo
  namespace: team-a
  labels:
    argocd.argoproj.io/secret-type: repository
  annotations:
    argocd.argoproj.io/sync-wave: "-2"
    keyfill.io/from: aws.team-a:repo | sanitize | except type
    data.keyfill.io/settings.xml: |
      <server id="<!vault:a#b>">
        <password><aws.team-a:repo#password | base64encode></password>
      </server>
    keyfill.io/refresh: never
stringData:
  type: git
---
apiVersion: v1
kind: Secret
metadata:
  name: tls
  namespace: web
  annotations:
    data.keyfill.io/tls.crt: vault:kv/web/tls#tls.crt
    data.keyfill.io/tls.key: vault:kv/web/tls#tls.key | base64decode
type: kubernetes.io/tls
immutable: true
