# The programs that the local stack runs. oncemq installs them with micromamba on first use.
channels:
  - conda-forge
dependencies:
  - pulumi-core=3.125
  - rabbitmq-server=4.2.5
  - erlang=27
  - redis-server=8.8
  - mysql-server=8.4
