stores:
  aws.shop:
    awsSecretsManager:
      region: eu-west-1
      roleARN: arn:aws:iam::111122223333:role/shop
    serviceAccount: reader
    allow:
      - namespaces:
          - shop
        paths:
          - shop/settings
  # SecretStore aws: keyfill signs in with its own ServiceAccount in place of ESO's own; give it the same IAM role
  aws.team-a:
    awsSecretsManager:
      region: us-east-1
    allow:
      - namespaces:
          - team-a
        paths:
          - repo
  # SecretStore ssm: keyfill signs in with its own ServiceAccount in place of ESO's own; give it the same IAM role
  ssm:
    awsParameterStore:
      region: eu-west-1
      roleARN: arn:aws:iam::111122223333:role/ssm
    allow:
      - namespaces:
          - shop
        paths:
          - /shop/keystore
  # ClusterSecretStore vault: keyfill signs in with its own ServiceAccount in place of external-secrets/eso; bind the Vault role reader to it
  # ClusterSecretStore vault: add {vault: "vault"} to the chart's serviceAccountTokens
  vault:
    vault:
      address: https://vault.example.com:8200
      auth:
        kubernetes:
          role: reader
          mount: prod
          tokenFile: /var/run/secrets/keyfill.io/vault
    allow:
      - namespaces:
          - shop
        paths:
          - kv/shop/common
          - kv/shop/db
      - namespaces:
          - web
        namespaceSelector:
          matchLabels:
            tier: app
        paths:
          - kv/web/tls
