apiVersion: external-secrets.io/v1
kind: ClusterSecretStore
metadata:
  name: vault
spec:
  conditions:
    - namespaces: [shop]
    - namespaceRegexes: ["^team-"]
    - namespaceSelector: {matchLabels: {tier: app}}
  provider:
    vault:
      server: https://vault.example.com:8200
      path: kv
      version: v2
      auth:
        kubernetes:
          mountPath: prod
          role: reader
          serviceAccountRef: {name: eso, namespace: external-secrets, audiences: [vault]}
---
apiVersion: external-secrets.io/v1beta1
kind: SecretStore
metadata: {name: aws, namespace: shop}
spec:
  provider:
    aws: {service: SecretsManager, region: eu-west-1, prefix: shop/, auth: {jwt: {serviceAccountRef: {name: reader}}}}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: reader
  namespace: shop
  annotations: {eks.amazonaws.com/role-arn: "arn:aws:iam::111122223333:role/shop"}
---
apiVersion: external-secrets.io/v1
kind: SecretStore
metadata: {name: aws, namespace: team-a}
spec:
  provider:
    aws: {service: SecretsManager, region: us-east-1}
---
apiVersion: external-secrets.io/v1
kind: SecretStore
metadata: {name: ssm, namespace: shop}
spec:
  provider:
    aws: {service: ParameterStore, region: eu-west-1, role: "arn:aws:iam::111122223333:role/ssm"}
---
apiVersion: external-secrets.io/v1
kind: SecretStore
metadata: {name: ssm, namespace: team-a}
spec:
  provider:
    aws: {service: ParameterStore, region: eu-west-1, role: "arn:aws:iam::111122223333:role/ssm"}
