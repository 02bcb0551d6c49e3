#!/bin/bash
# Records scripted runs with the leftoff on PATH, and writes their reports as DIR/NAME.html.
#
# usage: pages.sh DIR NAME...
#   demo    a few runs of each status in a small project
#   markup  HTML, control and direction characters wherever a run has text
#   trouble runs that fail to start, are killed, print too much, or are not stored
#   wide    one run that changes 5,000 files
#   many    300 runs of five files each
set -euo pipefail

pages=$(realpath "$1")
shift
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export HOME=$scratch LEFTOFF_STORE=$scratch/store
unset XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME XDG_CACHE_HOME OZ_SNAPSHOT_DECLARATIONS_FILE

commit() {
  git add -A
  git -c user.name=test -c user.email=test@example.com commit -qm "$1"
}

# Records a stand-in for harness $2, which runs the script on stdin, as run $1 with title $3.
record() {
  mkdir -p "$scratch/bin"
  { echo '#!/bin/bash' && cat; } >"$scratch/bin/$2"
  chmod +x "$scratch/bin/$2"
  PATH=$scratch/bin:$PATH leftoff run --run "$1" --harness "$2" --title "$3" -- "$2" >/dev/null 2>&1 || true
}

# Adds to the transcript of a stand-in for Claude Code: `say user|assistant BLOCK`.
say() {
  local folder=$HOME/.claude/projects/${PWD//[^a-zA-Z0-9]/-} session=0b5e7c1a-4d2f-4c8e-9a36-5f1d2e3c4b5a
  mkdir -p "$folder"
  node -e 'const [role, block, sessionId] = process.argv.slice(1);
    const [message, uuid] = [{ role, content: [JSON.parse(block)] }, crypto.randomUUID()];
    console.log(JSON.stringify({ type: role, message, uuid, sessionId, cwd: process.cwd(), timestamp: new Date() }));
  ' "$1" "$2" "$session" >>"$folder/$session.jsonl"
}
export -f say

demo() {
  mkdir src docs tests web
  cat >src/limit.rs <<'END'
use std::time::{Duration, Instant};

impl Limiter {
    /// Whether this client may try to log in now.
    pub fn check(&mut self, client: IpAddr) -> Result<(), Error> {
        let bucket = self.buckets.entry(client).or_default();
        bucket.attempts += 1;
        Ok(())
    }
}
END
  printf 'mod limit;\nmod session;\n' >src/lib.rs
  echo 'pub struct Session;' >src/session.rs
  echo 'pub fn throttle() {}' >src/throttle.rs
  printf '[package]\nname = "storefront"\n' >Cargo.toml
  echo 'export const total = (prices: number[]) => prices.reduce((a, b) => a + b);' >web/cart.ts
  commit Start
  record 4hq8w2ne codex "Describe the checkout API" <<<'seq -f "- Step %g" 64 >docs/checkout.md'
  record b7tz03kd gemini "Move sessions to Postgres" <<'END'
seq -f '// Column %g' 38 >>src/session.rs
printf '\033[1;31merror\033[0m: could not connect to the database\n'
exit 1
END
  record m2c9xv5r opencode "Find out why the image tests are slow" <<<'seq -f "test %g ... ok" 200'
  leftoff begin p5ya61fg --title "Upgrade the payment client" >/dev/null
  echo 'edition = "2024"' >>Cargo.toml
  leftoff end p5ya61fg --status cancelled >/dev/null
  record x8d4jr7s copilot "Fix the total of an empty cart" <<'END'
echo 'export const total = (prices: number[]) => prices.reduce((a, b) => a + b, 0);' >web/cart.ts
printf '\211PNG\0' >web/empty.png
END
  record k3f6t9wa claude "Rate-limit the login endpoint" <<'END'
say user '{"type": "text", "text": "Rate-limit the login endpoint.\nFive attempts a minute for each address."}'
say assistant '{"type": "text", "text": "The limiter counts attempts but never refuses one. I will give each address a token bucket."}'
say assistant '{"type": "tool_use", "id": "1", "name": "Edit", "input": {"file_path": "src/limit.rs", "old_string": "bucket.attempts += 1;"}}'
say user '{"type": "tool_result", "tool_use_id": "1", "content": "src/limit.rs was updated"}'
say assistant '{"type": "tool_use", "id": "2", "name": "Bash", "input": {"command": "cargo test login"}}'
say user '{"type": "tool_result", "tool_use_id": "2", "content": "2 tests passed\nin 0.04s"}'
say assistant '{"type": "text", "text": "Each address now gets five attempts a minute, then 429 with Retry-After."}'
{ head -n 6 src/limit.rs; cat <<'RUST'; tail -n 3 src/limit.rs; } >next
        bucket.refill(Instant::now(), Duration::from_secs(60));
        if !bucket.take(1) {
            warn!("too many attempts from {client}");
            return Err(Error::RetryAfter(bucket.next_token()));
        }
RUST
mv next src/limit.rs
rm src/throttle.rs
sed -i.old '1s/^/mod bucket; /' src/lib.rs && rm src/lib.rs.old
seq -f '// Line %g' 42 >src/bucket.rs
seq -f '// Line %g' 27 >tests/login.rs
printf '\033[1;32m   Compiling\033[0m storefront v0.4.0\n'
printf 'test login::%s ... \033[32mok\033[0m\n' the_sixth_attempt_must_wait clients_do_not_share_a_bucket
printf '\n\033[1;30;42m PASS \033[0m 2 tests \033[2min 0.04s\033[0m\n'
printf '\033[35m●\033[0m Each address gets five attempts a minute, then \033[36m429\033[0m with \033[1mRetry-After\033[0m.\n'
END
}

markup() {
  export MARKUP="\"'></noscript></template></script><img src=x onerror=alert(1)><script>alert(2)</script>&lt;{{7}}"
  record "$MARKUP" claude "$MARKUP"$' \e[31m \u202eesrever' <<'END'
printf '%s\n\e]0;title\a\u202e\n' "$MARKUP" | tee page.html >notes.txt
text=$(node -p 'JSON.stringify(`${process.env.MARKUP}<!--]--> [link](https://example.com) \u202e`)')
say user '{"type": "text", "text": '"$text}"
say assistant '{"type": "tool_use", "id": "1", "name": '"$text"', "input": {"command": '"$text}}"
say user '{"type": "tool_result", "tool_use_id": "1", "is_error": true, "content": '"$text}"
echo new >$'<img src=x onerror=alert(3)>"\'\n\u202etxt.exe'
echo new >"$(printf 'w%.0s' {1..200})"
printf '%s\n\e[38;5;208morange\e[0m \e[7;38;2;201;202;203minverse\e[0m\n日本|\nabcd|\n' "$MARKUP"
END
}

trouble() {
  echo one >notes.txt
  commit Start
  record flood claude "Print too much" <<<'seq 6000; seq 400000 >large.txt; echo two >>notes.txt'
  record colours claude "Every colour on every other" <<'END'
for style in 0 2 7; do
  for back in {40..47} {100..107} 49; do
    for front in {30..37} {90..97} 39; do printf '\e[%s;%s;%smAb\e[0m' "$style" "$back" "$front"; done
    echo
  done
done
END
  record long claude "Very long lines" <<'END'
{ printf '    '; seq -s ' ' -f 'word%g' 40; seq -s , -f '"key%g":true' 130; } | tee long.txt
END
  record crash claude "Crash" <<<'kill -KILL $$'
  leftoff run --run missing --title "Start what is not there" -- no-such-agent 2>/dev/null || true
  LEFTOFF_TASK='' record local claude "Have no task" <<<'echo three >>notes.txt'
  LEFTOFF_TASK=other record other claude "Have another task" <<<'echo four >>notes.txt'
  leftoff begin early --title "End after the last snapshot" >/dev/null
  leftoff snapshot >/dev/null 2>&1
  echo five >>notes.txt
  leftoff end early >/dev/null
}

# Writes files $1 to $2 of a script, with a number in each that is new.
modules() {
  awk -v from="$1" -v to="$2" -v mark="$3" 'BEGIN {
    for (n = from; n <= to; n++) {
      file = sprintf("module-%04d.py", n)
      for (i = 1; i <= 5; i++) printf "def step_%d(items):\n    return sum(items) + %d  # module %d\n\n", i, mark, n >file
      close(file)
    }
  }'
}
export -f modules

wide() {
  modules 1 5000 0
  commit Start
  record wide claude "Change every module" <<<'modules 1 5000 1; seq 6000'
}

many() {
  modules 1 5 0
  commit Start
  for run in {1..300}; do
    record "run-$run" claude "Step $run" <<<"modules 1 5 $run; seq -f 'test %g ... ok' 200"
  done
}

for name; do
  case $name in
    demo) folder=storefront ;;
    markup) folder='<b>project' ;;
    trouble | wide | many) folder=$name ;;
    *) echo "no page is called $name" >&2 && exit 2 ;;
  esac
  git init -q -b main "$scratch/$folder"
  cd "$scratch/$folder"
  export LEFTOFF_TASK=$name
  LC_ALL=C.UTF-8 "$name"
  TIMEFORMAT="$name.html took %R s to write, and %U s of processor time"
  time leftoff report --out "$pages/$name.html" --limit 300
done
