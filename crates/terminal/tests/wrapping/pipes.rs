use std::fs;

use rustix::process::{Signal, kill_process};

use crate::support::{Bench, pid};

#[test]
fn any_bytes_pass_and_the_streams_stay_apart() {
    let bench = Bench::new();
    let mut bytes = vec![0; 300_000];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bench.write("in", &bytes);
    let (out, err) = bench
        .run("cat in | WRAP_OBSERVED=seen wrap sh -c 'cat; echo err >&2; exit 7' >out; echo $?");
    assert_eq!((out.as_str(), err.as_str()), ("7\n", "err\n"));
    assert!(fs::read(bench.path("out")).unwrap() == bytes);
    assert!(fs::read(bench.path("seen")).unwrap() == bytes);
}

#[test]
fn one_destination_keeps_the_order() {
    let bench = Bench::new();
    let (out, _) =
        bench.run("wrap sh -c 'for i in $(seq 500); do echo o$i; echo e$i >&2; done' 2>&1 | cat");
    assert_eq!(out, (1..=500).map(|i| format!("o{i}\ne{i}\n")).collect::<String>());
    assert_eq!(bench.recorded(), out);
}

#[test]
fn unread_input_is_left_for_the_next_command() {
    assert_eq!(Bench::new().run("echo left | { wrap true; cat; }").0, "left\n");
}

#[test]
fn a_closed_reader_gives_sigpipe() {
    assert_eq!(
        Bench::new().run("{ wrap yes; echo $? >&2; } | head -1"),
        ("y\n".into(), "141\n".into())
    );
}

#[test]
fn a_slow_reader_gets_everything_though_a_grandchild_keeps_the_pipe() {
    let bench = Bench::new();
    let (out, _) = bench.run(
        "wrap sh -c 'sleep 60 2>&- & echo $! >pid; head -c 120000 /dev/zero; touch done' |
         { until [ -e done ]; do sleep 0.05; done; sleep 0.5; wc -c; }",
    );
    assert_eq!(out.trim(), "120000");
    kill_process(pid(&bench.wait_for_line("pid")), Signal::KILL).unwrap();
}

#[test]
fn a_grandchild_that_never_stops_writing_does_not_hold_the_exit() {
    assert_eq!(
        Bench::new().run("{ wrap sh -c 'yes & exit 3'; echo $? >&2; } | cat >/dev/null").1,
        "3\n"
    );
}

#[test]
fn a_server_left_running_keeps_its_log_file() {
    let bench = Bench::new();
    bench.run("wrap sh -c '{ until [ -e go ]; do sleep 0.05; done; echo late; } &' >log; touch go");
    assert_eq!(bench.wait_for_line("log"), "late");
}

#[test]
fn a_failure_to_start_names_the_program() {
    let (out, err) = Bench::new().run("wrap ./missing; echo $?");
    assert_eq!(out, "125\n");
    assert!(err.contains(r#"cannot start "./missing": No such file"#), "{err}");
}

#[test]
fn the_environments_secrets_pass_but_are_not_recorded() {
    let bench = Bench::new();
    let (out, _) = bench.run("MY_TOKEN=opensesame wrap sh -c 'echo is $MY_TOKEN'");
    assert_eq!((out.as_str(), bench.recorded().as_str()), ("is opensesame\n", "is [masked]\n"));
}

#[cfg(target_os = "linux")]
#[test]
fn memory_does_not_grow_with_output() {
    let peak_kib = |megabytes: u32, start: &str| -> u32 {
        let script = format!(
            r#"wrap sh -c 'printf "{start}"; head -c {megabytes}M /dev/zero | tr "\0" x
               grep VmHWM /proc/$PPID/status >peak' >/dev/null; tr -dc 0-9 <peak"#
        );
        Bench::new().run(&script).0.parse().unwrap()
    };
    let small = peak_kib(2, "");
    for start in ["", r"\033]0;"] {
        assert!(peak_kib(100, start) < small + 4096, "{start}");
    }
}
