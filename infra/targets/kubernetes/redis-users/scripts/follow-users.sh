# follow-users.sh ROLE PORT COMMAND...: runs a server, and beside it a loop that applies each change of the users' Secret.
# A container that restarts just after a change can start from the old Secret, and the Job may have found it down.
set -u
. "${BASH_SOURCE%/*}/users.sh"

(
  if [[ $1 == redis ]]; then export REDISCLI_AUTH=$REDIS_PASSWORD; else export REDISCLI_AUTH=$SENTINEL_PASSWORD; fi
  applied=none
  while sleep 2; do
    wanted=$(<"$USERS/$1.users")
    if [[ $wanted != "$applied" ]] && set_users "$1" 127.0.0.1 "$2" 2>/dev/null; then applied=$wanted; fi
  done
) &
exec "${@:3}"
