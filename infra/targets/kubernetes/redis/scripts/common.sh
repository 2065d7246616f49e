# What the Redis and Sentinel pods ask of each other. The pod's environment has SELF, REDIS_HOSTS, SENTINEL_HOSTS,
# GROUP, and the two passwords.

# While this file is missing, the volume has never held the group's data.
SYNCED=/data/synced

# Both print nothing when the server is down.
redis() { REDISCLI_AUTH=$REDIS_PASSWORD timeout 3 redis-cli -h "$1" -p 6379 "${@:2}" 2>/dev/null; }
sentinel() { REDISCLI_AUTH=$SENTINEL_PASSWORD timeout 3 redis-cli -h "$1" -p 26379 "${@:2}" 2>/dev/null; }

replication() { redis "$1" INFO replication persistence | tr -d '\r'; }
has() { grep -qxE "$2" <<<"$1"; }

# Prints the primary according to the Sentinel with the newest configuration, if at least $1 of them answer.
ask_sentinels() {
  local needed=$1 newest=-1 leader host epoch named
  for host in $SENTINEL_HOSTS; do
    epoch=$(sentinel "$host" SENTINEL MASTER "$GROUP" | sed -n '/^config-epoch$/{n;p}')
    [[ $epoch ]] || continue
    # Unlike the answer above, this one names the new primary while a failover is still finishing.
    named=$(sentinel "$host" SENTINEL GET-MASTER-ADDR-BY-NAME "$GROUP" | head -n 1)
    [[ " $REDIS_HOSTS " == *" $named "* ]] || continue
    needed=$((needed - 1))
    if ((epoch > newest)); then newest=$epoch leader=$named; fi
  done
  if ((needed <= 0)); then echo "$leader"; fi
}
