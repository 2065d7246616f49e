# See docs/kubernetes.md. Pulumi adds an encryptionsalt to this file: commit it once the file holds a secret value.
config:
  oncemq:target: kubernetes
  oncemq:kubernetes:
    namespace: oncemq-staging
