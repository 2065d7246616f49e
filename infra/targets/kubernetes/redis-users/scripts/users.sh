# Gives one running Redis or Sentinel the apps' users. Each line of $USERS/ROLE.users is a quoted name and its rules.

# set_users ROLE HOST PORT, with the password in REDISCLI_AUTH. Only a deleted user's connections are closed.
set_users() {
  local cli=(timeout 20 redis-cli -h "$2" -p "$3") users line reply present user
  users=$(<"$USERS/$1.users") || return
  while read -r line; do
    [[ $line ]] || continue
    reply=$("${cli[@]}" <<<"ACL SETUSER $line")
    [[ $reply == OK ]] || { echo "$reply" >&2 && return 1; }
  done <<<"$users"
  present=$("${cli[@]}" ACL USERS) || return
  for user in $present; do
    [[ $user == app.* && $'\n'$users != *$'\n'"\"$user\" "* ]] || continue
    [[ $("${cli[@]}" ACL DELUSER "$user") == [01] ]] || return
  done
}
