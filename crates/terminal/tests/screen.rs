//! What a snapshot shows, and its stored forms.

use leftoff_terminal::{Color, Line, Masker, Screen, Snapshot, Span, Style};
use serde_json::json;

fn snapshot(output: impl AsRef<[u8]>) -> Snapshot {
    let screen = Screen::new(Masker::default());
    screen.write(output.as_ref());
    screen.snapshot()
}

fn text(output: impl AsRef<[u8]>) -> String {
    snapshot(output).to_text()
}

#[test]
fn colours_and_attributes_are_kept() {
    let shown = snapshot("a\x1b[1;31mb\x1b[0;4;48;5;200mc\x1b[0;3;9;38;2;1;2;3md\x1b[0;2;7;92me\n");
    assert_eq!(
        shown.to_ansi(),
        "a\x1b[1;31mb\x1b[0m\x1b[4;48;5;200mc\x1b[0m\x1b[3;9;38;2;1;2;3md\x1b[0m\x1b[2;7;92me\x1b[0m\n"
    );
    let stored = serde_json::to_value(&shown).unwrap();
    assert_eq!(stored["lines"][0][1], json!({"text": "b", "fg": 1, "bold": true}));
    assert_eq!(stored["lines"][0][3]["fg"], json!([1, 2, 3]));
    assert_eq!(serde_json::from_value::<Snapshot>(stored).unwrap(), shown);
}

#[test]
fn a_spinner_shows_its_last_frame() {
    for redraw in ["\r", "\r\x1b[2K", "\n\x1b[A", "\x1b[2J\x1b[H"] {
        assert_eq!(text(["- 1", "\\ 2", "| 3"].join(redraw)), "| 3\n", "{redraw:?}");
    }
}

#[test]
fn characters_take_their_real_width() {
    assert_eq!(text("e\u{301}\u{323}报\u{301}xy\x1b[4GZ"), "e\u{301}\u{323}报\u{301}Zy\n");
    for line in
        ["x".repeat(79) + "报告", "x".repeat(79) + "e\u{301}!", "👩\u{200d}💻 ❤\u{fe0f}".into()]
    {
        assert_eq!(text(&line), line + "\n");
    }
    assert_eq!(text(b"a\xffb\xe6\x8ac"), "a\u{fffd}b\u{fffd}c\n");
}

#[test]
fn the_last_full_screen_stays_where_it_was_shown() {
    let start = "before\n\x1b[?1049h\x1b[Hold\x1b[2J\x1b[Htitle\x1b[3;3Hbody";
    assert_eq!(text(start), "before\ntitle\n\n  body\n");
    for erase in ["", "\x1b[2J", "\x1b[H\x1b[J"] {
        let shown = text(format!("{start}{erase}\x1b[?1049lafter\n"));
        assert_eq!(shown, "before\ntitle\n\n  body\nafter\n");
    }
}

#[test]
fn a_flood_leaves_exactly_its_last_lines() {
    let lines = |from: u32| (from..600_000).map(|i| format!("line {i}\n")).collect::<String>();
    assert!(text(lines(0)) == lines(595_000));
}

#[test]
fn a_flood_keeps_what_came_before_and_the_state_that_it_set() {
    let spin = "\rworking".repeat(800_000);
    let shown =
        text(format!("first\n{spin}\x1b[?1049h{spin}\x1b[2J\x1b[Hfull\x1b[?1049l\rlast   \n"));
    assert!(shown.starts_with("first\n") && shown.ends_with("full\nlast\n"), "{shown}");
    let endless = format!("a\x1b]0;{}\x07b", "x".repeat(8 << 20));
    assert_eq!(text(endless), "ab\n");
}

#[test]
fn the_cut_between_writes_and_snapshots_makes_no_difference() {
    let pieces = [
        "word ",
        "报",
        "\u{301}",
        "\n",
        "\r",
        "\t",
        "\x08",
        "\x1b[31m",
        "\x1b[m",
        "\x1b[2J",
        "\x1b[A",
        "\x1b[79G",
        "\x1b[?1049h",
        "\x1b[?1049l",
        "\x1b]0;t\x07",
        "\x1b[2;5r",
        "\x1b[9b",
        "\x1b[4h",
        "\x1b[?7l",
        "\x1bc",
    ];
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..100 {
        let output: String = (0..60).map(|_| random.choice(pieces).unwrap()).collect();
        let screen = Screen::new(Masker::default());
        for piece in output.as_bytes().chunks(random.usize(5..40)) {
            screen.write(piece);
            screen.snapshot();
        }
        assert_eq!(screen.snapshot(), snapshot(&output), "{output:?}");
    }
}

#[test]
fn stored_control_characters_stay_text() {
    let hostile = "\x1b]52;c;x\x07\u{9b}6n\r";
    let stored = json!({"version": 1, "columns": 80, "lines": [[{"text": hostile}]]});
    let read: Snapshot = serde_json::from_value(stored).unwrap();
    let span = Span { text: hostile.into(), style: Style::default() };
    let built = Snapshot::new(80, vec![Line { spans: vec![span] }]);
    for shown in [read.lines[0].text() + "\n", built.to_ansi(), built.to_text()] {
        assert_eq!(shown, "\\u{1b}]52;c;x\\u{7}\\u{9b}6n\\r\n");
    }
}

#[test]
fn a_later_format_is_refused() {
    let error =
        serde_json::from_value::<Snapshot>(json!({"version": 2, "columns": 80, "lines": []}));
    assert!(error.unwrap_err().to_string().contains("format 2"));
}

#[test]
fn a_snapshot_comes_back_from_its_ansi() {
    let shown = snapshot(format!("\x1b[32mok\x1b[m\n\n{}\n", "long ".repeat(90) + "end"));
    let read = Snapshot::from_ansi(shown.to_ansi().as_bytes(), &Masker::default());
    assert_eq!(read.lines, shown.lines);
}

#[test]
fn foreign_ansi_is_emulated_and_masked() {
    let output = b"\x1b[31mhttps://me:hunter2@example.com/x\x1b]0;t\x07\r\n";
    let read = Snapshot::from_ansi(output, &Masker::default());
    assert_eq!(read.to_text(), "https://me:[masked]@example.com/x\n");
    assert_eq!(read.lines[0].spans[0].style.foreground, Some(Color::Indexed(1)));
}
