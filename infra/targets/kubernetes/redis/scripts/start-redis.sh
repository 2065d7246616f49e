# Starts Redis in the role that the Sentinels give it. A pod that may not lead stays down, so that they replace it.
set -u
. /etc/oncemq/config/common.sh

start() {
  echo "$1"
  # Sentinel makes Redis rewrite this file. The copy is dropped at each start, with the role that it records.
  { cat "/etc/oncemq/secret/$POD_NAME.conf" && printf '%s\n' "${@:2}"; } >/tmp/redis.conf || exit
  exec redis-server /tmp/redis.conf --dir /data
}

follow() {
  # Sentinel never promotes priority 0, which would hand an empty data set to the others. ready.sh lifts it.
  [[ -e $SYNCED ]] || start "Following $1, with no data yet" "replicaof $1 6379" "replica-priority 0"
  # After a full stop the old primary has the newest data. Give it a while before offering to replace it.
  if ((SECONDS > named_at + 20)) || has "$(replication "$1")" role:master; then
    start "Following $1" "replicaof $1 6379"
  fi
  wait_because "its primary $1 is down"
}

lead() {
  local host info empty=0 peers=0 successor=
  for host in $REDIS_HOSTS; do
    [[ $host != "$SELF" ]] || continue
    info=$(replication "$host")
    peers=$((peers + 1))
    if has "$info" role:master; then
      # Sentinels that have not settled on it after this long never will, and they demote it once this pod is up.
      if [[ ! -e $SYNCED ]] || ((SECONDS < named_at + 60)); then
        wait_because "$host is a primary"
        return
      fi
    elif has "$info" slave_priority:0; then
      empty=$((empty + 1))
    elif has "$info" 'master_link_down_since_seconds:[0-9]+|master_link_status:up'; then
      # It was following until this pod went, so the Sentinels are about to promote it. One that never was says -1.
      successor=$host
    fi
  done

  if [[ ! -e $SYNCED ]]; then
    ((empty < peers)) || start "Leading a new group"
    wait_because "it is empty, and would wipe replicas that may have data"
  elif [[ $successor ]] && ((SECONDS < named_at + 60)); then
    wait_because "$successor is about to take over"
  else
    start "Leading again"
  fi
}

said=
wait_because() {
  [[ $said == "$1" ]] || echo "Waiting, because $1"
  said=$1
}

# Process 1 ignores a signal that it has no handler for.
trap 'exit 143' TERM
named_at=
while true; do
  leader=$(ask_sentinels 2)
  if [[ -z $leader ]]; then
    wait_because "fewer than two Sentinels answer"
  else
    named_at=${named_at:-$SECONDS}
    if [[ $leader == "$SELF" ]]; then lead; else follow "$leader"; fi
  fi
  sleep 1
done
