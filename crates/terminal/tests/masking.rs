//! What is masked, and what is left alone. Secrets are made up at run time.

use leftoff_terminal::{Masker, Print, Screen};

fn random(length: usize) -> String {
    let mut random = fastrand::Rng::with_seed(length as u64);
    (0..length).map(|_| random.alphanumeric()).collect()
}

fn shown(masker: &Masker, output: &str) -> String {
    let screen = Screen::new(masker.clone());
    output.as_bytes().chunks(7).for_each(|piece| screen.write(piece));
    screen.snapshot().to_text()
}

#[track_caller]
fn assert_hidden(secret: &str, shown: &str) {
    for line in secret.lines() {
        let leak = (8..=line.len()).map(|end| &line[end - 8..end]).find(|it| shown.contains(it));
        assert_eq!(leak, None, "{shown}");
    }
}

#[test]
fn variables_are_judged_by_name_and_value() {
    for (name, value, is_masked) in [
        ("ANTHROPIC_API_KEY", "opensesame", true),
        ("PGPASSWORD", "hunter2", true),
        ("MYSQL_PWD", "correct horse", true),
        ("npm_config__authToken", "opensesame", true),
        ("AWS_SECRET_ACCESS_KEY", "/wJalr/K7MDENG+bPxRfi", true),
        ("DB_PASSWORD_2", "123456789", true),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/nowhere/account.json", false),
        ("SSH_KEY", "/dev/null", false),
        ("SSH_AUTH_SOCK", "agent.sock", false),
        ("PWD", "/nowhere/project", false),
        ("USE_TOKEN", "true", false),
        ("AUTH", "disabled", false),
        ("MAX_TOKENS", "200000", false),
        ("GIT_AUTHOR_EMAIL", "me@example.com", false),
        ("GIT_CONFIG_KEY_0", "core.pager", false),
        ("KEYBOARD", "dvorak-uk", false),
    ] {
        let masked = Masker::from_vars([(name, value)]).mask(&format!("<{value}>"));
        assert_eq!(masked, format!("<{}>", if is_masked { "[masked]" } else { value }), "{name}");
    }
    let masker = Masker::from_vars([("DATABASE_URL", "postgres://me:hunter22@db/app")]);
    assert_eq!(masker.mask("db says hunter22"), "db says [masked]");
}

#[test]
fn a_value_is_known_by_its_print_alone() {
    let values = ["open sesame", "open sesame, please", "opens doors"];
    let masker = Masker::default().with_prints(values.into_iter().filter_map(Print::of));
    assert_eq!(
        masker.mask("opensesame, please; opens doors; opens it"),
        "[masked]; [masked]; opens it"
    );
    let earlier = Screen::new(Masker::default());
    earlier.write(b"say open \x1b[1msesame");
    assert_eq!(masker.mask_snapshot(&earlier.snapshot()).to_text(), "say [masked]\n");
}

#[test]
fn a_value_that_was_shown_with_its_name_is_masked_without_it() {
    let words = ["login", "--password", "plum-Harbor-4471", "and", "<plum-Harbor-4471>"];
    let masked = Masker::default().mask_parts(&words, " ");
    assert_eq!(masked, ["login", "--password", "[masked]", "and", "<[masked]>"]);
}

#[test]
fn tokens_are_known_by_shape() {
    let masker = Masker::default();
    let prefixes =
        ["sk-ant-api03-", "sk-", "ghp_", "github_pat_", "xoxb-", "hf_", "AIza", "eyJa.eyJb."];
    let tokens = prefixes.map(|prefix| prefix.to_owned() + &random(36));
    for token in tokens.into_iter().chain([format!("AKIA{}", random(16).to_uppercase())]) {
        assert_eq!(masker.mask(&format!("use {token}.")), "use [masked].");
        assert_eq!(masker.mask(&format!(r#""a\n{token}""#)), r#""a\n[masked]""#);
    }
    assert_eq!(masker.mask(&format!("Bearer {}", random(30))), "Bearer [masked]");
    assert_eq!(masker.mask("redis://:p@ss@host:1/0"), "redis://:[masked]@host:1/0");
}

#[test]
fn ordinary_output_is_left_alone() {
    let hash = "0123456789abcdef".repeat(4);
    let output = format!(
        "task-{hash} npm_config_user_agent_string sk-learn ASIAN\n{hash}\n{hash}\n\
         ssh://git@host:22/x https://host:8080/a@b\n\
         if line == '-----BEGIN PRIVATE KEY-----' or line == '-----END PRIVATE KEY-----':\n\
         -----BEGIN CERTIFICATE-----\n{0}\n{0}\n-----END CERTIFICATE-----\n",
        random(64)
    );
    assert_eq!(shown(&Masker::default(), &output), output);
}

#[test]
fn a_secret_is_masked_however_it_is_split() {
    let (value, token) = (random(40), format!("ghp_{}", random(36)));
    let masker = Masker::from_vars([("API_KEY", &value)]);
    for secret in [&value, &token] {
        for cut in 1..secret.len() {
            let (head, tail) = secret.split_at(cut);
            let (padding, framed) = (" ".repeat(80 - cut), " ".repeat(77 - cut));
            for output in [
                format!("{head}\x1b[31m{tail}"),
                format!("{padding}{head}{tail}"),
                format!("{padding}{head}\n  {tail}"),
                format!("│{framed}{head} │\n│ {tail} │"),
            ] {
                assert_hidden(secret, &shown(&masker, &output));
            }
        }
    }
    assert_eq!(shown(&masker, &format!("a {}", &value[..20])), "a [masked]\n");
    assert_eq!(
        shown(&masker, &format!("a {}\x1b[1m{} b", &value[..9], &value[9..])),
        "a [masked] b\n"
    );
}

#[test]
fn a_token_whose_prefix_scrolled_away_is_not_shown() {
    let secret = random(60);
    let output = format!("{}ghp_{secret}\n{}", " ".repeat(76), "x\n".repeat(5022));
    let erased = format!("{output}\x1b[H\x1b[J");
    assert_hidden(&secret, &shown(&Masker::default(), &output));
    assert_hidden(&secret, &shown(&Masker::default(), &erased));
}

#[test]
fn a_private_key_is_masked_whatever_part_is_in_sight() {
    let body = random(64 * 6 + 20);
    let body: Vec<_> = body.as_bytes().chunks(64).map(|it| str::from_utf8(it).unwrap()).collect();
    let armour = |word| format!("-----{word} RSA PRIVATE KEY-----");
    let (header, footer) = (armour("BEGIN"), armour("END"));
    let key = [&[header.as_str()], &body[..], &[footer.as_str()]].concat();
    for part in [0..9, 0..2, 0..8, 3..9, 6..9, 7..9, 2..5] {
        for separator in ["\n", "\r\n", "\n+", "\n    12\t", r"\n", " "] {
            let output = format!("before:\n{}\n: after", key[part.clone()].join(separator));
            let shown = shown(&Masker::default(), &output);
            assert_hidden(&body.join("\n"), &shown);
            assert!(shown.starts_with("before:\n") && shown.ends_with(": after\n"), "{shown}");
        }
    }
}

#[test]
fn any_text_can_be_masked() {
    let (long, masker) = (random(64), Masker::from_vars([("TOKEN", "pässwörd")]));
    let pieces = [
        "-----BEGIN ",
        "-----END ",
        "PRIVATE KEY",
        "-----",
        "\n",
        " ",
        "报",
        "İ",
        "://",
        ":",
        "@",
        "sk-",
        "eyJ",
        ".",
        "Bearer ",
        "päss",
        "wörd",
        "│",
        "Private-Lines: ",
        &long,
    ];
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..1000 {
        let text: String = (0..20).map(|_| random.choice(pieces).unwrap()).collect();
        assert!(!(masker.mask(&text) + "\n" + &shown(&masker, &text)).contains("pässwörd"));
    }
}
