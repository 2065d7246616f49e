# Brings the apps' databases and users in line with the topology.
set -euo pipefail
client() { mysql --defaults-file=/etc/oncemq/secret/client.cnf --host="$MYSQL_HOST" --batch --raw --skip-column-names "$@"; }

until client --execute 'DO 1'; do
  ((SECONDS < 300)) || exit 1
  sleep 2
done
# The file's last statement prints a DROP USER for each app that has left the topology.
client </etc/oncemq/secret/apps.sql | client
