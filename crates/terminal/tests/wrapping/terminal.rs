use rustix::process::{Signal, kill_process};

use crate::support::{Bench, Terminal, pid};

const WHICH_ARE_TERMINALS: &str = "for fd in 0 1 2; do [ -t $fd ] && is=$is$fd; done; echo $is >is";

fn interactive_shell(bench: &Bench) -> Terminal {
    let terminal = bench.at_terminal("PS1='prompt> ' exec sh -i", 80, 24);
    terminal.expect("prompt> ");
    terminal
}

#[test]
fn the_agent_sees_a_terminal_exactly_where_there_is_one() {
    for (line, terminals) in [
        ("wrap sh which", "012"),
        ("echo | wrap sh which", "12"),
        ("wrap sh which 2>log", "01"),
        ("wrap sh which | cat", "02"),
        ("wrap sh which >log 2>&1", "0"),
        ("wrap sh which & wait", "12"),
    ] {
        let bench = Bench::new();
        bench.write("which", WHICH_ARE_TERMINALS);
        assert_eq!(bench.at_terminal(line, 80, 24).job.code(), Some(0), "{line}");
        assert_eq!(bench.wait_for_line("is"), terminals, "{line}");
    }
}

/// Without a handler macOS discards the signal, and the monitor would wait for it for ever.
#[test]
#[cfg(target_os = "linux")]
fn the_monitor_has_a_handler_for_the_signal_that_it_waits_for() {
    let bench = Bench::new();
    let bit = Signal::CHILD.as_raw() - 1;
    let mask = "0x$(sed -n 's/^SigCgt:.*\\(........\\)$/\\1/p' /proc/$PPID/status)";
    let wait = format!("until [ $(({mask} >> {bit} & 1)) = 1 ]; do sleep 0.05; done");
    bench.write("agent", format!("{wait}; cat /proc/$PPID/comm >parent"));
    assert_eq!(bench.at_terminal("wrap sh agent", 80, 24).job.code(), Some(0));
    assert_eq!(bench.wait_for_line("parent"), "agent-monitor");
}

#[test]
fn both_outputs_are_passed_and_recorded_when_only_one_is_the_terminal() {
    for (redirection, shown, logged) in [("2>log", "out", "err"), (">log", "err", "out")] {
        let bench = Bench::new();
        let agent = "echo out; echo out; sleep 0.2; echo err >&2; echo err >&2";
        let terminal =
            bench.at_terminal(&format!("wrap sh -c '{agent}' {redirection}; echo end"), 80, 24);
        assert_eq!(terminal.expect("end"), format!("{shown}\r\n{shown}\r\n"));
        assert_eq!(bench.read("log"), format!("{logged}\n{logged}\n"));
        assert_eq!(bench.recorded(), "out\nout\nerr\nerr\n");
    }
}

#[test]
fn an_agent_in_a_pipeline_can_read_the_terminal() {
    for line in ["echo | wrap sh ask", "wrap sh ask | cat", "echo | wrap sh ask 2>&1 | cat"] {
        let bench = Bench::new();
        bench.write("ask", "echo asking; read answer </dev/tty; echo got $answer");
        let terminal = bench.at_terminal(line, 80, 24);
        terminal.expect("asking");
        terminal.press("yes\r");
        terminal.expect("got yes");
    }
}

#[test]
fn the_users_modes_are_copied_and_put_back_on_every_exit() {
    for ending in ["exit", "stty raw; kill -9 $$", "kill $PPID; sleep 1"] {
        let bench = Bench::new();
        let script = format!(
            "stty erase ^H -ixon; stty -g >before
             WRAP_PANIC=1 wrap sh -c 'stty -g >inside; read key; {ending}'; stty -g >after"
        );
        let terminal = bench.at_terminal(&script, 80, 24);
        terminal.wait_until_raw();
        terminal.press("\r");
        assert_eq!(bench.wait_for_line("after"), bench.wait_for_line("before"), "{ending}");
        assert_eq!(bench.read("inside"), bench.read("before"));
    }
}

#[test]
fn a_failure_to_start_leaves_the_terminal_and_the_keys_alone() {
    let bench = Bench::new();
    let terminal = bench.at_terminal("read go; wrap ./missing; read x; echo got $x", 80, 24);
    terminal.press("\rahead\r");
    terminal.expect("cannot start");
    terminal.expect("got ahead\r\n");
}

#[test]
fn the_size_is_followed_and_none_is_80_by_24() {
    let bench = Bench::new();
    let agent = "trap 'stty size; exit' WINCH; stty size; while :; do sleep 0.05; done";
    let mut terminal = bench.at_terminal(&format!("wrap sh -c \"{agent}\""), 0, 0);
    terminal.expect("24 80");
    terminal.resize(100, 30);
    terminal.expect("30 100");
    terminal.job.code();
    assert!(bench.read("snapshot.json").contains(r#""columns":100"#));
}

#[test]
fn ctrl_z_suspends_the_job_and_fg_resumes_it() {
    for line in ["wrap sh ask", "sh -c 'wrap sh ask; exit $?'", "wrap sh ask 2>&1 >log"] {
        let bench = Bench::new();
        bench.write("ask", "echo asking >&2; read answer; echo got $answer >&2; exit 5");
        let terminal = interactive_shell(&bench);
        terminal.press(&format!("{line}\r"));
        terminal.expect("asking");
        terminal.press("\x1a");
        terminal.expect("Stopped");
        terminal.expect("prompt> ");
        assert!(!terminal.is_raw(), "{line}");
        terminal.press("fg; echo code $?\r");
        terminal.expect(" ask");
        terminal.press("answer\r");
        terminal.expect("got answer");
        terminal.expect("code 5");
    }
}

#[test]
fn ctrl_z_does_nothing_where_no_shell_could_resume() {
    let bench = Bench::new();
    let terminal = bench.at_terminal("exec wrap sh -c 'read x; echo got $x'", 80, 24);
    terminal.wait_until_raw();
    terminal.press("\x1ayes\r");
    terminal.expect("got yes");
}

#[test]
fn it_starts_in_the_background_and_takes_the_keys_in_the_foreground() {
    let bench = Bench::new();
    bench.write("ask", "echo asking; read answer; echo got $answer");
    let terminal = interactive_shell(&bench);
    terminal.press("wrap sh ask &\r");
    terminal.expect("asking");
    assert!(!terminal.is_raw());
    terminal.press("echo shell $((1 + 1))\r");
    terminal.expect("shell 2");
    terminal.press("fg\r");
    terminal.wait_until_raw();
    terminal.press("yes\r");
    terminal.expect("got yes");
}

#[test]
fn keys_typed_before_the_start_reach_the_agent() {
    let bench = Bench::new();
    let terminal = bench.at_terminal("read go; wrap sh -c 'cat >typed'; echo end", 80, 24);
    terminal.press("\rearly\r\x04");
    terminal.expect("end");
    assert_eq!(bench.read("typed"), "early\n");
}

#[test]
fn keys_typed_after_the_end_are_left_for_the_shell() {
    let bench = Bench::new();
    let script = "WRAP_GRACE_MS=300 WRAP_AFTERWARDS=true wrap true; read x; echo got $x";
    let terminal = bench.at_terminal(script, 80, 24);
    terminal.expect("afterwards");
    terminal.press("later\r");
    terminal.expect("got later");
}

#[test]
fn a_background_process_outlives_the_agent() {
    let bench = Bench::new();
    let agent = "{ until [ -e go ]; do sleep 0.05; done; echo alive >late; } &";
    let _terminal = bench.at_terminal(&format!("wrap sh -c '{agent}'; touch go; sleep 30"), 80, 24);
    assert_eq!(bench.wait_for_line("late"), "alive");
}

#[test]
fn the_agent_is_hung_up_when_the_wrapper_is_killed() {
    let bench = Bench::new();
    bench.write(
        "agent",
        "trap 'echo hup >got; exit' HUP; echo >ready; while sleep 0.05; do :; done",
    );
    let script = "sh -c 'echo $$ >wrapper; exec wrap sh agent'; sleep 30";
    let terminal = bench.at_terminal(script, 80, 24);
    bench.wait_for_line("ready");
    terminal.wait_until_raw();
    kill_process(pid(&bench.wait_for_line("wrapper")), Signal::KILL).unwrap();
    assert_eq!(bench.wait_for_line("got"), "hup");
}

#[test]
fn all_output_arrives_before_the_exit() {
    let bench = Bench::new();
    let terminal = bench.at_terminal("wrap seq 30000; echo end", 80, 24);
    assert!(terminal.expect("end") == (1..=30000).map(|i| format!("{i}\r\n")).collect::<String>());
}

#[test]
fn a_job_continued_in_the_background_takes_the_keys_again_after_fg() {
    let bench = Bench::new();
    bench.write(
        "ask",
        "trap 'echo continued' CONT; echo asking; until read x; do :; done; echo got $x",
    );
    let terminal = bench.at_terminal("set -m; wrap sh ask; bg; read go; fg", 80, 24);
    terminal.expect("asking");
    terminal.wait_until_raw();
    terminal.press("\x1a");
    terminal.expect("continued");
    assert!(!terminal.is_raw());
    terminal.press("\r");
    terminal.wait_until_raw();
    terminal.press("yes\r");
    terminal.expect("got yes");
}

#[test]
fn the_agents_last_words_are_recorded_when_the_terminal_hangs_up() {
    let bench = Bench::new();
    bench.write("agent", "trap 'hup=yes' HUP; echo >ready; read x; sleep 0.2; echo hup $hup");
    let (pty, mut job) = bench.on_pty("exec wrap sh agent", 60, 10);
    bench.wait_for_line("ready");
    drop(pty);
    assert_eq!((job.code(), bench.recorded().as_str()), (Some(0), "hup yes\n"));
    assert!(bench.read("snapshot.json").contains(r#""columns":60"#));
}
