# Starts a Sentinel from the current configuration, plus what it had learned: who leads, and the epochs.
set -u
. /etc/oncemq/config/common.sh
conf=/data/sentinel.conf
# Process 1 ignores a signal that it has no handler for.
trap 'exit 143' TERM

leader= epochs=
if [[ -e $conf ]]; then
  leader=$(sed -n "s/^sentinel monitor $GROUP \([^ ]*\) .*/\1/p" "$conf")
  epochs=$(grep -E '^sentinel (config|leader|current)-epoch ' "$conf")
fi
[[ $leader ]] || leader=$(ask_sentinels 1)
for host in $REDIS_HOSTS; do
  if [[ -z $leader ]] && has "$(replication "$host")" role:master; then leader=$host; fi
done
leader=${leader:-${REDIS_HOSTS%% *}}

# A Sentinel that came back under a new id would be counted twice, and raise the majority for good.
id_of() { sha1sum <<<"$1" | cut -c 1-40; }

set -e
{
  sed "s/^\(sentinel monitor $GROUP\) [^ ]*/\1 $leader/" "/etc/oncemq/secret/$POD_NAME.conf"
  echo "sentinel myid $(id_of "$SELF")"
  echo "$epochs"
  # Sentinel learns of the others through the primary, which may be the very pod that it has to replace.
  for host in $REDIS_HOSTS; do
    [[ $host == "$leader" ]] || echo "sentinel known-replica $GROUP $host 6379"
  done
  for host in $SENTINEL_HOSTS; do
    [[ $host == "$SELF" ]] || echo "sentinel known-sentinel $GROUP $host 26379 $(id_of "$host")"
  done
} >"$conf.new"
mv "$conf.new" "$conf"
echo "Watching $leader"
exec redis-server "$conf" --sentinel
