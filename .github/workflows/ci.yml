name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        node: [20, 24]
    steps:
      - uses: actions/checkout@v4
        with:
          # The upgrade suite builds the released commit.
          fetch-depth: 0
      - uses: actions/setup-node@v4
        with:
          node-version: ${{ matrix.node }}
      - uses: mamba-org/setup-micromamba@v2
      # The Kubernetes suite makes namespaces and cgroups, which takes root.
      - run: sudo env "PATH=$PATH" "MAMBA_EXE=$MAMBA_EXE" CI=true bash .ci/run

  # The one job with the official images, the stock Pulumi and the community plugin's real download.
  staging:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    env:
      # The state lasts only as long as the job, so its passphrase protects nothing.
      PULUMI_BACKEND_URL: file://~
      PULUMI_CONFIG_PASSPHRASE: throw-away
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 24
      - uses: helm/kind-action@v1
      # With no command, it only installs the CLI.
      - uses: pulumi/actions@v6
      - run: npm ci
      - name: Fit the servers to a runner with two cores
        run: |
          pulumi stack select --create staging
          for server in rabbitmq redis mysql; do pulumi config set --path "oncemq:$server.cpu" 50m; done
          pulumi config set --path oncemq:rabbitmq.memory 768Mi
          pulumi config set --path oncemq:redis.memory 128Mi
      - name: Deploy and verify
        run: node cli/oncemq.js up --stack staging
      - run: pulumi preview --expect-no-changes
      - if: failure()
        run: |
          kubectl get pods,events --namespace oncemq-staging
          kubectl logs --namespace oncemq-staging --selector app.kubernetes.io/part-of=oncemq --all-containers --prefix --tail 100
      - run: pulumi destroy --yes
