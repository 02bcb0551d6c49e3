//! Two executions of one task, on two machines.

use std::fs;
use std::process::Command;

#[test]
fn the_second_execution_goes_on_where_the_first_left_off() {
    let top = tempfile::tempdir().unwrap();
    let execute = |machine: &str, agent: &str| {
        let home = top.path().join(machine);
        fs::create_dir_all(home.join("project")).unwrap();
        let output = Command::new(env!("CARGO_BIN_EXE_example-runner"))
            .arg(top.path().join("store"))
            .args(["runner-example", "sh", "-c", agent])
            .current_dir(home.join("project"))
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("HOME", &home)
            .output()
            .unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        (output.status.code().unwrap(), text)
    };
    assert_eq!(execute("first", "echo one > work.txt; exit 7"), (7, "files changed: 1\n".into()));
    assert_eq!(execute("second", "cat work.txt"), (0, "one\nfiles changed: 0\n".into()));
}
