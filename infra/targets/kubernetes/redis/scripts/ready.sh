# A Redis is ready when it leads, or has the primary's data. The first time, that also makes it fit to lead.
set -eu
. /etc/oncemq/config/common.sh

info=$(replication 127.0.0.1)
has "$info" loading:0
has "$info" 'role:master|master_link_status:up'
if [[ ! -e $SYNCED ]]; then
  # What a replica has just received is on its volume only once the append-only file has been rewritten.
  has "$info" aof_rewrite_in_progress:0
  has "$info" aof_rewrite_scheduled:0
  # Sentinels that have waited for a new group's primary may be about to replace it, if they find a replica that can lead.
  for host in $SENTINEL_HOSTS; do
    flags=$(sentinel "$host" SENTINEL MASTER "$GROUP" | sed -n '/^flags$/{n;p}')
    [[ ${flags:-master} == master ]]
  done
  [[ $(redis 127.0.0.1 CONFIG SET replica-priority 100) == OK ]]
  touch "$SYNCED"
fi
