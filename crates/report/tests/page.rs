//! The markup that runs turn into.

use leftoff_conversations::{Conversation, Entry, Kind};
use leftoff_core::Manifest;
use leftoff_report::{Heading, Run};
use leftoff_runs::{Delivery, Record};
use leftoff_terminal::{Line, Snapshot, Span, Style};
use serde_json::{Value, json};

/// A run whose files have these paths and these hunks.
fn record(files: &[(&str, &str)]) -> Value {
    let diff = files.iter().map(|(path, rest)| format!("diff --git a/{path} b/{path}\n{rest}"));
    let entry = |(path, _): &(&str, &str)| {
        json!({"path": path, "kind": "modified", "lines_added": 1, "lines_removed": 1,
            "binary": false, "cut_short": false, "attribution": "own"})
    };
    json!({
        "format": 1, "id": "one", "status": "completed", "started_at": "2026-01-02T03:04:05Z",
        "cwd": "/w", "workspace": "/w", "files_changed": files.len(), "lines_added": 1,
        "lines_removed": 1, "changed_files": files.iter().map(|file| file.0).collect::<Vec<_>>(),
        "diff": diff.collect::<String>(), "files": files.iter().map(entry).collect::<Vec<_>>(),
    })
}

fn run(record: Value) -> Run {
    let record = Record::parse(record.to_string().as_bytes()).unwrap();
    Run {
        record,
        conversation: None,
        terminal: Err("it was lost".into()),
        manifest: None,
        delivery: Delivery::Absent,
    }
}

/// The page's body, without its script.
fn body(runs: impl IntoIterator<Item = Run>) -> String {
    let mut page = Vec::new();
    leftoff_report::write(&mut page, &Heading::default(), runs.into_iter().map(Ok)).unwrap();
    let page = String::from_utf8(page).unwrap();
    page[page.find("<body>").unwrap()..page.rfind("<script type").unwrap()].to_owned()
}

fn diff(path: &str, hunks: &str) -> String {
    let page = body([run(record(&[(path, hunks)]))]);
    page.split_once("<!--[-->").unwrap().1.split_once("<!--]-->").unwrap().0.to_owned()
}

fn terminal(lines: impl Iterator<Item = String>) -> Result<Snapshot, String> {
    let line = |text| Line { spans: vec![Span { text, style: Style::default() }] };
    Ok(Snapshot::new(80, lines.map(line).collect()))
}

#[track_caller]
fn has(page: &str, wanted: &[&str]) {
    for wanted in wanted {
        assert!(page.contains(wanted), "{wanted:?} is not in {page:.6000}");
    }
}

#[test]
fn the_card_names_up_to_four_files() {
    for (files, badges, more) in
        [(1, 1, None), (4, 4, None), (5, 4, Some("+1")), (9, 4, Some("+5"))]
    {
        let page = body([run(record(&vec![("a", ""); files]))]);
        assert_eq!(page.matches(r#"class="badge "#).count(), badges);
        let said =
            page.split_once(" more</button>").and_then(|(start, _)| start.rsplit('>').next());
        assert_eq!(said, more);
        has(&page, &[&format!("Changed {files} file"), r#"<details class="diff">"#]);
    }
    has(&body([run(record(&[]))]), &["No files changed", "Not available: it was lost"]);
}

#[test]
fn lines_are_numbered_and_never_taken_for_headers() {
    let hunks = "index 1..2\n--- a/a\n+++ b/a\n@@ -9,2 +19,2 @@\n same\n--- gone\n+++ new\n\
        @@ -30 +40,0 @@\n-last\n\\ No newline at end of file\n";
    assert_eq!(
        diff("a", hunks),
        "<p class=\"hunk\">@@ -9,2 +19,2 @@</p><div data-old=\"9\" data-new=\"19\">same\n</div>\
        <del data-old=\"10\">-- gone\n</del><ins data-new=\"20\">++ new\n</ins>\
        <p class=\"hunk\">@@ -30 +40,0 @@</p><del data-old=\"30\">last\n</del>\
        <p class=\"remark\">No newline at end of file</p>"
    );
    has(&diff("a", "old mode 100644\nnew mode 100755\n"), &["new mode 100755"]);
}

#[test]
fn line_ends_are_marked_only_where_they_differ() {
    let plain = diff("a.rs", "@@ -1 +1 @@\n-let a = 1;\n+let a = 2;\n");
    assert_eq!(diff("a.rs", "@@ -1 +1 @@\n-let a = 1;\r\n+let a = 2;\r\n"), plain);
    has(&diff("a", "@@ -1 +1 @@\n-a\n+a\r\n"), &[">a\n</del>", r#"a<i class="aside">CRLF</i>"#]);
}

#[test]
fn a_removed_line_does_not_colour_what_follows() {
    let rows = diff("a.rs", "@@ -1,2 +1,2 @@\n-/* gone\n-still\n+let a = \"b\";\n");
    has(&rows, &[r#""comment">still<"#, r#""keyword">let<"#, r#""string">&#34;b&#34;<"#]);
}

#[test]
fn text_from_a_run_stays_text() {
    const BAD: &str = "\"'></noscript><x-bad>\u{1b}\u{202e}\u{200f}\u{2028}";
    let mut fields =
        record(&[("a.json", &format!("@@ -1 +1 @@ {BAD}\n+{BAD}\n{BAD}\n")), (BAD, "")]);
    for name in ["title", "harness", "cwd", "error", "start_error"] {
        fields[name] = json!(BAD);
    }
    for name in ["command", "unreadable"] {
        fields[name] = json!([BAD]);
    }
    for name in ["id", "task", "undoes"] {
        fields[name] = json!("\"><x-bad>");
    }
    let manifest = json!({"version": 1, "lost": {"blob": BAD},
        "repos": [{"path": BAD, "branch": BAD, "head_sha": BAD, "status": "clean"}],
        "files": [{"path": BAD, "status": "failed", "error": BAD}],
        "omissions": [{"path": "/o", "reason": "unreadable", "detail": BAD}]});
    let manifest = Some(Manifest::parse(manifest.to_string().as_bytes()).unwrap());
    let mut entries =
        Vec::from([Kind::Prompt, Kind::Reply, Kind::Failure].map(|it| Entry::new(it, BAD)));
    entries.push(Entry::call(BAD, &json!({BAD: BAD, "command": BAD})));
    let talk =
        Conversation { harness: BAD.into(), session: BAD.into(), entries, notes: vec![BAD.into()] };
    let whole = Run {
        conversation: Some(Ok(talk)),
        terminal: terminal([BAD.into()].into_iter()),
        manifest,
        ..run(fields)
    };
    let page = body([
        Run {
            terminal: Err(BAD.into()),
            conversation: Some(Err(BAD.into())),
            delivery: Delivery::Unknown(BAD.into()),
            ..whole.clone()
        },
        whole,
    ]);
    assert!(!page.contains("<x-bad") && !page.contains("\"'>"));
    assert!(!page.contains(['\u{1b}', '\u{202e}', '\u{200f}', '\u{2028}']));
    assert_eq!(page.matches("</noscript>").count(), 2);
    has(&page, &[r"&#60;x-bad&#62;\u{1b}\u{202e}\u{200f}\u{2028}", "=3e~2\""]);
}

#[test]
fn any_diff_gives_whole_markup() {
    let pieces = [
        "@@ -",
        "@",
        " +",
        "1",
        "18446744073709551615",
        ",",
        "\n",
        "\n+",
        "\n-",
        "\n ",
        "\\",
        "\r",
        "é",
        "\u{fffd}ff",
        "\"",
        "diff ",
        "\n@@ -18446744073709551615 +1 @@\n",
    ];
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..300 {
        let hunks: String = (0..30).map(|_| random.choice(pieces).unwrap()).collect();
        let rows = diff("a.json", &hunks);
        assert_eq!(rows.matches('<').count(), 2 * rows.matches("</").count(), "{hunks:?}");
    }
}

#[test]
fn what_is_cut_is_said() {
    let long = format!("@@ -0,0 +1,5010 @@\n+{}\n{}", "é".repeat(2_500), "+1\n".repeat(5_009));
    let rows = diff("a", &long);
    assert_eq!(rows.matches("<ins").count(), 4_999);
    has(&rows, &["500 more characters not shown", "11 more lines not shown", "leftoff diff one"]);

    let large = format!("@@ -0,0 +1 @@\n{}", format!("+\"{}\"\n", "a".repeat(99)).repeat(700));
    let page = body([run(record(&[("a.json", &large)]))]);
    assert!(page.contains("1 file without syntax colours") && !page.contains(r#"class="string""#));

    let printed = terminal((0..5_003).map(|line| format!("line {line}.")));
    let page = body([Run { terminal: printed, ..run(record(&vec![("a", ""); 10_002])) }]);
    has(&page, &["Changed 10,002 files", "2 more files not listed", "3 lines at the start"]);
    assert!(page.contains("line 3.") && !page.contains("line 2."));

    let printed = terminal(std::iter::repeat_n("a".repeat(20_007), 300));
    let page = body([Run { terminal: printed, ..run(record(&[])) }]);
    has(&page, &["7 more characters not shown", "91 lines at the start"]);
}

#[test]
fn a_long_conversation_keeps_its_prompt_and_its_end() {
    let page = |count, text: &dyn Fn(usize) -> String| {
        let entries = (0..count).map(|at| Entry::new(Kind::Reply, text(at))).collect();
        let conversation = Some(Ok(Conversation { entries, ..Conversation::default() }));
        body([Run { conversation, ..run(record(&[])) }])
    };
    let many = page(2_004, &|at| format!("step {at}."));
    has(&many, &["step 0.", "3 more steps not shown", "show --conversation one", "step 4."]);
    assert!(!many.contains("step 3."));
    has(&page(60, &|_| "a".repeat(20_007)), &["7 more characters not shown", "7 more steps"]);
}

#[test]
fn a_full_page_still_has_every_card() {
    // Each quote takes five bytes of page.
    let hunks = format!("@@ -0,0 +1 @@\n{}", format!("+{}\n", "\"".repeat(2_000)).repeat(2_600));
    let large = run(record(&[("a", &hunks)]));
    let page = body([large.clone(), large, run(record(&[("last", "@@ -0,0 +1 @@\n+unseen\n")]))]);
    assert_eq!(page.matches("This page is full").count(), 1);
    assert!(page.contains(">last</button>") && !page.contains("unseen"));
}

#[test]
fn a_snapshot_lists_what_it_left_out_once_with_the_reason() {
    let manifest = json!({"version": 1, "workspace": "/w", "complete": false,
        "lost": {"big": "403", "bundle": "timed out"},
        "repos": [{"path": "/w", "branch": "main", "head_sha": "0123456789", "status": "clean"}],
        "files": [{"path": "/w/.env", "status": "skipped", "withheld": true},
            {"path": "/w/gone", "status": "read_failed", "missing": true},
            {"path": "/w/big", "snapshot_file": "big", "status": "failed", "error": "403"},
            {"path": "/notes", "snapshot_file": "notes", "status": "uploaded"}],
        "omissions": [{"path": "/w/.env", "reason": "credential"}, {"path": "/w/s", "reason": "special"}]});
    let manifest = Some(Manifest::parse(manifest.to_string().as_bytes()).unwrap());
    let page = body([Run { manifest, delivery: Delivery::Final, ..run(record(&[])) }]);
    let entries =
        page.lines().filter_map(|line| line.split_once("><code>")?.1.strip_suffix("</span></li>"));
    assert_eq!(
        entries.map(|entry| entry.replace("</code> <span>", " ")).collect::<Vec<_>>(),
        [
            "big failed: 403",
            "bundle failed: timed out",
            ".env withheld as a credential",
            "gone no longer exists",
            "s is a socket, FIFO or device",
            "/w repository on main at 01234567",
            "/notes whole file"
        ]
    );
    has(&page, &["Stored in part", "is incomplete"]);
}
