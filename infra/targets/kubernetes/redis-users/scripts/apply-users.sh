# Changes the users of the servers that run, without a restart. One that is down reads them when it starts.
set -u
. "${BASH_SOURCE%/*}/users.sh"

# apply ROLE "HOST:PORT..." PASSWORD SHARED_PASSWORD
apply() {
  local server host port
  export REDISCLI_AUTH=$3
  for server in $2; do
    host=${server%:*} port=${server##*:}
    # Without a password, a server that runs answers NOAUTH.
    if [[ -z $(env -u REDISCLI_AUTH timeout 5 redis-cli -h "$host" -p "$port" PING 2>/dev/null) ]]; then
      echo "$server is down"
      continue
    fi
    if [[ $(timeout 20 redis-cli -h "$host" -p "$port" ACL WHOAMI 2>/dev/null) != default ]]; then
      # It has only the shared password so far. The pods that restart before it will come with the administrator's.
      printf '>%s' "$3" | REDISCLI_AUTH=$4 timeout 20 redis-cli -h "$host" -p "$port" -x ACL SETUSER default
    fi
    set_users "$1" "$host" "$port" || { echo "$server did not take the users" && exit 1; }
    echo "$server has the users"
  done
}

apply redis "$REDIS_SERVERS" "$REDIS_PASSWORD" "$SHARED_REDIS_PASSWORD"
apply sentinel "$SENTINEL_SERVERS" "$SENTINEL_PASSWORD" "$SHARED_SENTINEL_PASSWORD"
