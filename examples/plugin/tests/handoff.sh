# shellcheck shell=bash
# Hands a turn of Quill's from one machine to another. Any failing line fails the test.
top=$(pwd -P)
export LEFTOFF_TASK=example LEFTOFF_STORE=plain://$top/store
on() {
  mkdir -p "$top/$1/project" && cd "$top/$1/project" || exit
  export HOME=$top/$1 OZ_SNAPSHOT_DECLARATIONS_FILE=$top/$1/declarations.jsonl
}

on first
git init -q
echo '*.log' >.gitignore
seq 100000 >build.log
"$LEFTOFF" install quill
"$LEFTOFF" install quill | grep -q already
cp "$LEFTOFF" ~/moved && ~/moved install quill
test "$(grep -o '[a-z-]* hook quill' .quill.json)" = 'moved hook quill'
rm -r ~/.local/state/leftoff/receipts
"$LEFTOFF" uninstall quill
test ! -e .quill.json
"$LEFTOFF" declare --kind tail build.log
"$LEFTOFF" declare --kind nonsense build.log 2>&1 | grep -q 'there are: .*tail'
echo '{"event": "asked", "prompt": "Make a plan"}' | "$LEFTOFF" hook quill
echo 'the plan' | tee plan.txt >~/notes.txt
echo '{"event": "wrote", "path": "../notes.txt"}' | "$LEFTOFF" hook quill
echo '{"event": "answered"}' | "$LEFTOFF" hook quill
for _ in {1..600}; do
  compgen -G "$top/store/example/*/snapshot_state.json" && break
  sleep 0.1
done

on second
"$LEFTOFF" restore --outside
"$LEFTOFF" log | grep 'completed.*Make a plan'
test "$(cat plan.txt ~/notes.txt)" = $'the plan\nthe plan'
test ! -e build.log
seq 100000 | tail -c 4096 | cmp - build.log.tail

on first
echo finished >>build.log
"$LEFTOFF" snapshot
on second
"$LEFTOFF" restore --outside
test "$(tail -n 1 build.log.tail)" = finished

# The sink knows nothing of encryption.
LEFTOFF_KEY=$("$LEFTOFF" key new)
export LEFTOFF_KEY LEFTOFF_STORE=plain://$top/encrypted
on first
"$LEFTOFF" snapshot
test -z "$(grep -r 'the plan\|plan.txt\|example' "$top/encrypted"; find "$top/encrypted" -name '*example*')"
on third
env -u LEFTOFF_KEY "$LEFTOFF" restore 2>&1 | grep 'key is wrong or missing'
LEFTOFF_KEY=$("$LEFTOFF" key new) "$LEFTOFF" restore 2>&1 | grep 'key .* is wrong'
"$LEFTOFF" restore --outside
test "$(cat plan.txt)" = 'the plan'
