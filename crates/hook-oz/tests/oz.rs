//! Oz's results and its stream, through the registry.

use leftoff_core::{HookEvent, HookReport, Payload, Registry};
use leftoff_hook_oz::RequestFileEditsResult;
use serde_json::json;

fn parse(text: &str) -> HookReport {
    Registry::hook("oz").unwrap().parse(Payload { bytes: text.as_bytes(), event: None }).unwrap()
}

fn paths(events: Vec<HookEvent>) -> Vec<String> {
    let paths = events.into_iter().flat_map(|event| match event {
        HookEvent::FilesEdited(paths) => paths,
        HookEvent::CommandStarting { command } => vec![format!("$ {command}").into()],
        other => panic!("{other:?}"),
    });
    paths.map(|path| path.display().to_string()).collect()
}

fn edited(lines: &[&str]) -> Vec<String> {
    paths(parse(&lines.join("\n")).events)
}

fn fed<'a>(slices: impl IntoIterator<Item = &'a [u8]>) -> Vec<String> {
    let mut reader = Registry::hook("oz").unwrap().output_reader().unwrap();
    let mut events: Vec<_> = slices.into_iter().flat_map(|s| reader.feed(s).events).collect();
    events.extend(reader.finish().events);
    paths(events)
}

fn call(paths: &[&str]) -> String {
    json!({"type": "tool_call", "tool": "edit_files", "title": null, "file_paths": paths})
        .to_string()
}

fn result(diffs: &[&str]) -> String {
    format!(r#"{{"type":"tool_result","tool":"edit_files","diff":{}}}"#, json!(diffs.join("\n")))
}

fn change(path: &str) -> String {
    format!("--- {path}\n+++ {path}\n@@ -1 +1 @@\n-a\n+b\n")
}

const ERROR: &str = r#"{"type":"tool_error","error":"no"}"#;
const CANCELED: &str = r#"{"type":"tool_canceled"}"#;
const SHELL: &str = r#"{"type":"tool_call","tool":"run_command","command":"ls"}"#;
const NONE: [&str; 0] = [];

#[test]
fn a_result_reads_the_same_in_process_and_as_json() {
    let success = RequestFileEditsResult::Success {
        diff: change("/w/other"),
        updated_files: vec!["/w/a".into(), "b".into()],
        deleted_files: vec!["/w/gone".into()],
        lines_added: 1,
        lines_removed: 1,
    };
    assert_eq!(paths(success.report().events), ["/w/a", "b"]);
    let failed = RequestFileEditsResult::DiffApplicationFailed { error: "no".into() };
    assert_eq!(failed.report(), HookReport::default());
    for result in [success, failed, RequestFileEditsResult::Cancelled] {
        let pretty = serde_json::to_string_pretty(&result).unwrap();
        assert_eq!(parse(&format!("\u{feff}{}", pretty.replace('\n', "\r\n"))), result.report());
    }
}

#[test]
fn other_spellings_of_a_result() {
    let files = json!([{"file_context": {"file_name": "a"}}]);
    for success in [
        json!({"success": {"updated_files": ["a", 7]}}),
        json!({"type": "Success", "updated_files": files}),
        json!({"status": "success", "updatedFiles": [{"fileContext": {"fileName": "a"}}]}),
        json!({"type": "Success", "data": {"updated_files": [{"file_name": "a"}]}}),
        json!({"result": {"RequestFileEdits": {"Success": {"updated_files": files}}}}),
        json!({"updated_files": files, "deleted_files": ["b"], "error": null}),
    ] {
        assert_eq!(edited(&[&success.to_string()]), ["a"], "{success}");
    }
    for failure in [
        json!({"type": "DiffApplicationFailed", "updated_files": files}),
        json!({"status": "cancelled", "updated_files": files}),
        json!({"success": false, "updated_files": files}),
        json!({"Cancelled": {"updated_files": files}}),
    ] {
        assert_eq!(edited(&[&failure.to_string()]), NONE, "{failure}");
    }
}

#[test]
fn a_call_counts_only_with_its_result() {
    assert_eq!(edited(&[&result(&[&change("/w/a b"), &change("/w/c")])]), ["/w/a b", "/w/c"]);
    assert_eq!(edited(&[&call(&["a"])]), NONE);
    assert_eq!(edited(&[&call(&["a"]), ERROR, &call(&["b"]), CANCELED, &result(&[])]), NONE);
    assert_eq!(edited(&[SHELL, &call(&["a"]), ERROR, &result(&[])]), ["$ ls", "a"]);
    assert_eq!(edited(&[&call(&["a"]), &call(&["b"]), ERROR, &result(&[])]), ["b"]);
    let both = call(&["./x/../a", "empty"]);
    assert_eq!(edited(&[&call(&["lost"]), &both, &result(&[&change("/w/a")])]), ["/w/a", "empty"]);
    assert_eq!(edited(&[&call(&["source"]), &result(&[&change("/w/target")])]), ["/w/target"]);
}

#[test]
fn a_command_is_announced_as_soon_as_its_line_is_read() {
    let mut reader = Registry::hook("oz").unwrap().output_reader().unwrap();
    let mut read = |line: &str| paths(reader.feed(format!("{line}\n").as_bytes()).events);
    assert_eq!(read(SHELL), ["$ ls"]);
    assert_eq!(read(r#"{"type":"tool_call","tool":"write_to_command"}"#), ["$ write_to_command"]);
    assert_eq!(read(r#"{"type":"tool_call","tool":"grep","command":"no"}"#), NONE);
}

#[test]
fn deleted_files_are_left_out() {
    let gone = "--- /w/gone\n+++ /w/gone\n@@ -1,2 +0,0 @@\n-a\n-b\n";
    assert_eq!(edited(&[&call(&["gone", "a"]), &result(&[gone, &change("/w/a")])]), ["/w/a"]);
    let git =
        "--- a/x\n+++ /dev/null\n@@ -1 +0,0 @@\n-a\n--- /dev/null\n+++ b/y\n@@ -0,0 +1 @@\n+a";
    assert_eq!(edited(&[&call(&["x", "y"]), &result(&[git])]), ["y"]);
}

#[test]
fn content_that_looks_like_a_header_is_content() {
    let tricky = "--- /w/a\n+++ /w/a\n@@ -1,2 +1,2 @@\n x\n--- /etc/x\n+++ /etc/x\n\
                  @@ -9 +9 @@\n--- /etc/y\n\\ No newline at end of file\n+++ /etc/y\n";
    assert_eq!(edited(&[&result(&[tricky, &change("/w/b")])]), ["/w/a", "/w/b"]);
}

#[test]
fn a_bad_line_costs_no_other() {
    let id = r#"{"type":"system","event_type":"conversation_started","conversation_id":"c1"}"#;
    let report = parse(&[id, "{\"type\":", "warning", &result(&[&change("/w/a")])].join("\r\n"));
    assert_eq!(report.session.as_deref(), Some("c1"));
    assert_eq!(paths(report.events), ["/w/a"]);
    assert!(
        leftoff_core::EditHook::parse(&leftoff_hook_oz::Oz, Payload { bytes: b"{", event: None })
            .is_err()
    );
}

#[test]
fn slicing_changes_nothing() {
    let lines =
        [&call(&["é", "empty"]), "noise", &result(&[&change("/w/é")]), &call(&["no"]), ERROR];
    let stream = format!("{}\r\n{}", lines.join("\r\n"), result(&[&change("/w/last")]));
    for size in 1..stream.len() {
        assert_eq!(fed(stream.as_bytes().chunks(size)), ["/w/é", "empty", "/w/last"]);
    }
}

#[test]
fn a_line_too_long_to_keep_still_ends_its_call() {
    let huge = change("/w/big") + &"+\"k\":\"v\"".repeat(2 << 20);
    let stream = [call(&["big"]), result(&[&huge]), result(&[&change("/w/next")])].join("\n");
    assert_eq!(fed(stream.as_bytes().chunks(65536)), ["big", "/w/next"]);
}

#[test]
fn random_diffs_yield_exactly_their_surviving_files() {
    let content = ["-- /x", "++ /x", "@@ -1 +1 @@", "", "\\", "text"];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let (mut diffs, mut expected) = (Vec::new(), Vec::new());
        for file in 0..random.usize(1..5) {
            let signs: Vec<_> =
                (0..random.usize(1..6)).map(|_| random.choice([' ', '-', '+']).unwrap()).collect();
            let [old, new] = ['+', '-'].map(|not| signs.iter().filter(|&&s| s != not).count());
            let mut diff = format!("--- /w/{file}\n+++ /w/{file}\n");
            diff += &format!("@@ -{},{old} +{},{new} @@\n", old.min(1), new.min(1));
            for sign in signs {
                diff += &format!("{sign}{}\n", random.choice(content).unwrap());
            }
            diffs.push(diff);
            expected.extend((new > 0).then(|| format!("/w/{file}")));
        }
        assert_eq!(edited(&[&result(&[&diffs.join("\n")])]), expected, "{diffs:?}");
    }
}

#[test]
fn damaged_lines() {
    let success = json!({"Success": {"updated_files": [{"file_context": {"file_name": "a"}}]}});
    let lines = [call(&["a"]), result(&[&change("/w/a"), &change("b")]), success.to_string()];
    leftoff_hook_support::testing::check_robustness(&leftoff_hook_oz::Oz, &lines.join("\n"));
}
