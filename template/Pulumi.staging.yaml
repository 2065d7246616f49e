# For `pulumi up --stack staging`, with a kubeconfig. node_modules/oncemq/docs/kubernetes.md lists the settings.
config:
  oncemq:target: kubernetes
  oncemq:kubernetes:
    namespace: oncemq-staging
