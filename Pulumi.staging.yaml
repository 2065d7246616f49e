# See docs/kubernetes.md. Pulumi adds an encryptionsalt to its copy of this file, which need not be committed.
config:
  oncemq:target: kubernetes
  oncemq:kubernetes:
    namespace: oncemq-staging
