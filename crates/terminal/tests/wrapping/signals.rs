use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::support::{Bench, eventually};

const COUNTER: &str = r#"
for name in HUP INT QUIT TERM USR1 USR2 WINCH TSTP CONT; do trap "echo $name >>got" $name; done
trap 'exit 9' ALRM
(trap '' HUP INT QUIT TERM USR1 USR2 TSTP; echo >ready; exec sleep 30) >/dev/null 2>&1 &
trap "kill -9 $!" EXIT
while kill -0 $!; do wait $!; done
"#;

fn assert_each_arrives_once(bench: &Bench, wrapper: Pid) {
    let signals = [
        (Signal::HUP, "HUP"),
        (Signal::INT, "INT"),
        (Signal::QUIT, "QUIT"),
        (Signal::TERM, "TERM"),
        (Signal::USR1, "USR1"),
        (Signal::USR2, "USR2"),
        (Signal::WINCH, "WINCH"),
        (Signal::TSTP, "TSTP"),
        (Signal::CONT, "CONT"),
    ];
    bench.wait_for_line("ready");
    let mut expected = String::new();
    for send in [kill_process_group, kill_process] {
        for (signal, name) in signals {
            send(wrapper, signal).unwrap();
            expected += &format!("{name}\n");
            eventually(|| bench.read("got").len() >= expected.len(), || format!("no {name}"));
            // Time for a second copy to arrive, were there one.
            std::thread::sleep(std::time::Duration::from_millis(30));
        }
    }
    kill_process(wrapper, Signal::ALARM).unwrap();
    assert_eq!(bench.read("got"), expected);
}

#[test]
fn each_signal_arrives_once_in_a_pipe() {
    let bench = Bench::new();
    bench.write("counter", COUNTER);
    let mut job = bench.start("exec wrap sh counter >/dev/null");
    assert_each_arrives_once(&bench, job.pid());
    assert_eq!(job.code(), Some(9));
}

#[test]
fn each_signal_arrives_once_at_a_terminal() {
    let bench = Bench::new();
    bench.write("counter", COUNTER);
    let mut terminal = bench.at_terminal("exec wrap sh counter", 80, 24);
    assert_each_arrives_once(&bench, terminal.job.pid());
    assert_eq!(terminal.job.code(), Some(9));
}

#[test]
fn ctrl_c_arrives_once() {
    for redirection in ["", ">/dev/null"] {
        let bench = Bench::new();
        bench.write("counter", COUNTER);
        let mut terminal =
            bench.at_terminal(&format!("exec wrap sh counter {redirection}"), 80, 24);
        bench.wait_for_line("ready");
        terminal.press("\x03");
        bench.wait_for_line("got");
        kill_process(terminal.job.pid(), Signal::ALARM).unwrap();
        assert_eq!((terminal.job.code(), bench.read("got").as_str()), (Some(9), "INT\n"));
    }
}

#[test]
fn a_signal_to_the_agents_parent_comes_back() {
    let script = "exec wrap sh -c 'kill -TERM $PPID; exec sleep 30'";
    assert_eq!(Bench::new().start(script).code(), Some(143));
    assert_eq!(Bench::new().at_terminal(script, 80, 24).job.code(), Some(143));
}

#[test]
fn an_ignored_signal_stays_ignored() {
    let script = "trap '' HUP; wrap sh -c 'kill -HUP $PPID $$; sleep 0.1; echo alive'";
    assert_eq!(Bench::new().run(script).0, "alive\n");
}

#[test]
fn signals_stay_caught_after_the_agent() {
    let (out, err) = Bench::new().run("WRAP_AFTERWARDS='kill $PPID' wrap sh -c 'exit 4'; echo $?");
    assert_eq!((out.as_str(), err.lines().last()), ("4\n", Some("caught SIGTERM")));
}

#[test]
fn a_kill_ends_the_wait_for_a_reader_that_never_reads() {
    let bench = Bench::new();
    let _job = bench.start(
        r#"{ WRAP_GRACE_MS=200 wrap sh -c 'trap "" TERM; kill $PPID; exec yes'; echo $? >code; } | sleep 60"#,
    );
    assert_eq!(bench.wait_for_line("code"), "137");
}

#[cfg(target_os = "linux")]
#[test]
fn a_kill_reaches_children_and_orphans() {
    let bench = Bench::new();
    bench.write(
        "agent",
        "trap '' TERM; (sleep 60 & echo $! >orphan); sleep 60 >&- 2>&- & echo $! >child; kill $PPID; wait",
    );
    assert_eq!(bench.run("WRAP_GRACE_MS=50 wrap sh agent; echo $?").0, "137\n");
    for name in ["orphan", "child"] {
        let program = format!("/proc/{}/exe", crate::support::pid(&bench.wait_for_line(name)));
        eventually(|| std::fs::read_link(&program).is_err(), || format!("the {name} lives"));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn as_pid_one_it_reaps_orphans_and_leaves_the_callers_children_alone() {
    let bench = Bench::new();
    if bench.run("unshare -Urpf true && echo permitted").0.is_empty() {
        return;
    }
    // A zombie still answers `kill -0`.
    bench.write(
        "agent",
        "(sleep 0.1 & echo $! >orphan); while kill -0 $(cat orphan) 2>&-; do sleep 0.05; done
         kill -TERM 1; exec sleep 30",
    );
    let script = "WRAP_GRACE_MS=500 WRAP_AFTERWARDS='exit 6' unshare -Urpf wrap sh agent; echo $?";
    assert_eq!(bench.run(script), ("143\n".into(), "afterwards: exit status: 6\n".into()));

    let terminal = bench.at_terminal("unshare -Urpf wrap sh -c 'read x; echo got $x'", 80, 24);
    terminal.press("keys\r");
    terminal.expect("got keys");
}

#[cfg(target_os = "linux")]
#[test]
fn a_search_by_command_line_finds_no_helper() {
    let bench = Bench::new();
    let marker = bench.path("marker").display().to_string();
    bench.write("agent", "echo >ready; exec sleep 30");
    let _terminal = bench.at_terminal(&format!("exec wrap sh agent {marker}"), 80, 24);
    bench.wait_for_line("ready");
    let matches = || {
        let processes = std::fs::read_dir("/proc").unwrap().flatten();
        let lines =
            processes.filter_map(|it| std::fs::read_to_string(it.path().join("cmdline")).ok());
        lines.filter(|line| line.contains(&marker)).count()
    };
    eventually(|| matches() == 1, || format!("{} processes match", matches()));
}
