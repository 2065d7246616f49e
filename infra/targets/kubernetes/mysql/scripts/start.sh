# Starts MySQL. The data folder gets its name only when it is complete, so a first start that was cut short is redone.
set -eu
options=(--defaults-file=/etc/oncemq/config/my.cnf --socket=/tmp/mysql.sock --pid-file=/tmp/mysql.pid)
data=/var/lib/mysql/data

if [[ ! -d $data ]]; then
  rm -rf "$data.new"
  mysqld "${options[@]}" --datadir="$data.new" --initialize-insecure
  mv "$data.new" "$data"
fi
# The file runs before any client is let in, and at every start, so that a new stack is not locked out of a kept volume.
exec mysqld "${options[@]}" --datadir="$data" --init-file=/etc/oncemq/secret/administrator.sql
