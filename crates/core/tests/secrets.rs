//! Which files are withheld, and which of their values are secret. Tokens are made up at run time.

use std::path::Path;

use leftoff_core::Credentials;
use leftoff_core::secrets::{find_labelled, find_tokens, of_file};

const PASSWORD: &str = "plum-Harbor-4471";

fn random(length: usize) -> String {
    let mut random = fastrand::Rng::with_seed(length as u64);
    (0..length).map(|_| random.alphanumeric()).collect()
}

fn hex(length: usize) -> String {
    let mut random = fastrand::Rng::with_seed(length as u64);
    (0..length).map(|_| random.digit(16)).collect()
}

/// Puts a secret in place of `§P` (a password), `§R` (random), `§H` (hex) and `§T` (a token).
fn filled(text: &str) -> String {
    let text = text.replace("§P", PASSWORD).replace("§R", &random(40)).replace("§H", &hex(32));
    text.replace("§T", &format!("ghp_{}", random(36)))
}

/// The files in a fixture, each after a line `==> name`.
fn files(fixture: &str) -> impl Iterator<Item = (&str, String)> {
    let files = fixture.split("==> ").skip(1).map(|file| file.split_once('\n').unwrap());
    files.map(|(name, content)| (name, filled(content)))
}

fn as_windows_writes(content: &str) -> String {
    format!("\u{feff}{}", content.replace('\n', "\r\n"))
}

fn policy() -> Credentials {
    Credentials::withheld_except(Vec::new()).within("/tests/secrets".as_ref())
}

/// The files that are not judged as `wanted`.
fn misjudged(fixture: &str, wanted: bool) -> Vec<&str> {
    let withheld = |name: &str, content: &str| {
        policy().withholds(&Path::new("/tests/secrets").join(name), || Some(content.as_bytes()))
    };
    let wrong = files(fixture).filter(|(name, content)| {
        [content, &as_windows_writes(content)].iter().any(|it| withheld(name, it) != wanted)
    });
    wrong.map(|(name, _)| name).collect()
}

#[test]
fn credential_files_are_known_by_content() {
    assert_eq!(misjudged(include_str!("secrets/credentials.txt"), true), [""; 0]);
}

#[test]
fn ordinary_files_are_not_withheld() {
    assert_eq!(misjudged(include_str!("secrets/ordinary.txt"), false), [""; 0]);
}

#[test]
fn the_secrets_of_each_credential_file_are_known() {
    for (name, content) in files(include_str!("secrets/credentials.txt")) {
        for content in [as_windows_writes(&content), content] {
            let found = of_file(name.as_ref(), content.as_bytes());
            let wanted = ["§P", "§R", "§H", "§T", "opensesame"].map(filled);
            for secret in wanted.iter().filter(|&secret| content.contains(secret)) {
                assert!(found.contains(secret), "{name}: {secret} is not in {found:?}");
            }
        }
    }
}

#[test]
fn a_value_is_known_as_it_is_written_and_as_it_is_read() {
    for (name, content, wanted) in [
        (".env", "export DB_PASS='open sesame' # old", "open sesame"),
        (".env", "DB_PASS = opensesame # old\nB=1", "opensesame"),
        (".env", "A=\"never closed\nDB_PASS=\"opensesame\"", "opensesame"),
        (".env", "# DB_PASS=opensesame", "opensesame"),
        (".env", r#"DB_PASS="open\"ses\$ame""#, r#"open\"ses\$ame"#),
        (".env", r#"DB_PASS="open\"ses\$ame""#, r#"open"ses$ame"#),
        (".env", "DB_PASS={open}#sesame", "{open}#sesame"),
        (".env", "DB_PASS=open sesame!", "open%20sesame%21"),
        (".env", "DB_PASS=482913", "482913"),
        (".env", "SECRET=\"one long first line\none long last line\"\nB=1", "one long last line"),
        (".env", "STRIPE=§P", "§P"),
        (".env", "DB=postgres://app:open%40sesame@db/app", "open@sesame"),
        (".env", "DB=Server=db;User Id=sa;Password=opensesame;", "opensesame"),
        (".env", "RPC_URL=https://rpc.invalid/v2/§H", "§H"),
        (".env", r#"ACCOUNT='{"user":"me","password":"opensesame"}'"#, "opensesame"),
        (".envrc", "export USER=me; export DB_PASS=opensesame", "opensesame"),
        (".envrc", "export USER=me DB_PASS=opensesame PORT=1", "opensesame"),
        (".netrc", "machine passwords.invalid login me password opensesame", "opensesame"),
        (".my.cnf", "[client]\npassword = opensesame ; ours", "opensesame"),
        ("secrets.properties", "db.password:opensesame", "opensesame"),
        (".pgpass", r"db:5432:*:app:open\:sesame", "open:sesame"),
        ("credentials.json", r#"{"password": "s\u00e9same"}"#, "sésame"),
        ("secrets.yaml", "password: 'open''sesame'", "open'sesame"),
        (
            "secrets.yaml",
            "a:\n  token: |\n    one long first line\n    second\n  b: c",
            "one long first line",
        ),
        ("secrets.toml", "token = '''\nopensesame\n'''", "opensesame"),
        ("a.tfvars", "password = <<-EOT\n  opensesame\n  EOT\n", "opensesame"),
        (".docker/config.json", r#"{"auths":{"r":{"auth":"bWU6b3BlbnNlc2FtZQ=="}}}"#, "opensesame"),
    ] {
        let found = of_file(name.as_ref(), filled(content).as_bytes());
        assert!(found.contains(&filled(wanted)), "{content}: {found:?}");
    }
}

#[test]
fn ordinary_values_are_no_secrets() {
    let env = "HOST=localhost\nDEBUG=true\nPORT=3000\nNODE_ENV=development\nAPP_NAME=Storefront2Go
        AUTH_URL=http://localhost:3000/login\nAUTH_ENABLED=false\nDB_USER=application
        DB_PASSWORD=postgres\nDATABASE_URL=postgres://postgres:postgres@localhost:5432/app
        JWT_EXPIRES_IN=30minutes\nMAX_TOKENS=200000\nKEY_FILE=certs/tls.key\nAPI_KEY=${OTHER_KEY}
        MODEL=Qwen2.5-Coder-32B\nAWS_REGION=us-east-1\nTZ=Europe/Berlin\nSECRET=\n# Ask for a token
        # password: see the wiki\nAUTH_API=localhost:3000\nLOG_LEVEL=warning\nSMTP_FROM=team@example.com";
    assert_eq!(of_file(".env".as_ref(), env.as_bytes()), [""; 0]);
    assert_eq!(of_file(".env.example".as_ref(), b"PASSWORD=opensesame"), [""; 0]);
}

#[test]
fn a_committed_secret_holds_back_no_edit() {
    let old = format!("password: {PASSWORD}\n");
    let withholds = |new: String| {
        let path = Path::new("/tests/secrets/db.yaml");
        policy().withholds_change(path, || Some(new.as_bytes()), || Some(old.clone().into()))
    };
    assert!(!withholds(format!("{old}pool: 5\n")));
    assert!(withholds(old.replace("plum", "pear")));
}

fn found(text: &str) -> Vec<&str> {
    find_tokens(text).into_iter().chain(find_labelled(text)).map(|at| &text[at]).collect()
}

#[test]
fn tokens_are_known_by_shape() {
    let prefixed = "sb_secret_ sntrys_ glsa_ ntn_ figd_ ATATT3 dp.pt. vcp_ r8_ nvapi- 1//0g PMAK- \
        unheard_of_";
    let in_hex = "sbp_ dapi pul- sntryu_ lsv2_pt_ rubygems_ xkeysib- shpss_ SK key-";
    let others = [
        format!("7204918356:AA{}", random(33)),
        format!("M{}.{}.{}", random(25), random(6), random(38)),
        format!("pat{}.{}", random(14), hex(64)),
        format!("{}.atlasv1.{}", random(14), random(67)),
        format!("abc8Q~{}", random(34)),
        format!("{}-us14", hex(32)),
    ];
    let prefixed = prefixed.split(' ').map(|prefix| prefix.to_owned() + &random(40));
    let in_hex = in_hex.split(' ').map(|prefix| prefix.to_owned() + &hex(32));
    for token in prefixed.chain(in_hex).chain(others) {
        assert!(found(&format!("using {token}.")).contains(&&*token), "{token}");
    }
}

#[test]
fn a_secret_is_known_by_the_name_before_it() {
    for (text, secret) in [
        ("DB_PASSWORD=§P", "§P"),
        (r#"{\"apiKey\": \"§H\"}"#, "§H"),
        ("aws_secret_access_key = §R", "§R"),
        ("login --password §P now", "§P"),
        ("Server=db;Password=§P;", "§P"),
    ] {
        assert!(found(&filled(text)).contains(&&*filled(secret)), "{text}");
    }
}

#[test]
fn ids_hashes_and_code_are_no_tokens() {
    let text = filled(
        "commit §H sha512-§R toolu_01A09q90qw90lq917835lq9x req-§H dist/index-BxK3a9Zq.js
        550e8400-e29b-41d4-a716-446655440000 secret_manager_client_factory re_export_everything_now
        test_x86_64_linux_gnu_sse4_2_is_detected fn parse_RFC3339TimestampWithOptionalFraction()
        password: Argon2Password, token = lexer.next_token2() max_tokens=1000000 password=$DB_PASS
        \"jsonwebtoken\": \"^9.0.2\" PWD=/tmp/build42 next_page_token=§H Password: ********",
    );
    assert_eq!(found(&text), [""; 0]);
}

#[test]
fn any_content_can_be_read() {
    let pieces = [
        "\"", "'", "'''", "\\", "=", ":", ": ", " ", "\n", "#", "// ", "{", "}", "[", "]", ",",
        "<", ">", "<<", "|", "- ", "é", "报", "password", "machine ", "://", "@", "ghp_", "eyJ",
        ";", "a1",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let mut secrets = 0;
    for _ in 0..5000 {
        let text: String = (0..24).map(|_| random.choice(pieces).unwrap()).collect();
        secrets += of_file("secrets.yaml".as_ref(), text.as_bytes()).len() + found(&text).len();
    }
    assert!(secrets > 0);
}
