//! The installer with the real hooks, on real files.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use leftoff_core::EditHook;
use leftoff_core::HookScope::{Project, User};
use leftoff_hook_claude::Claude;
use leftoff_hook_codex::Codex;
use leftoff_hook_copilot::Copilot;
use leftoff_hook_cursor::Cursor;
use leftoff_hook_droid::Droid;
use leftoff_hook_gemini::Gemini;
use leftoff_hook_opencode::OpenCode;
use leftoff_hook_pi::Pi;
use leftoff_install::{Hookup, InstallError, Installer, State};
use serde_json::{Value, json};
use tempfile::TempDir;

const HOOKS: [&dyn EditHook; 8] =
    [&Claude, &Codex, &Gemini, &Copilot, &OpenCode, &Pi, &Droid, &Cursor];

fn machine() -> (TempDir, Installer) {
    let root = tempfile::tempdir().unwrap();
    let [project, home, receipts] =
        ["project", "home", "receipts"].map(|name| root.path().join(name));
    fs::create_dir(&project).unwrap();
    fs::create_dir(&home).unwrap();
    let program = "/opt/bin/leftoff".into();
    (root, Installer { program, project, home, receipts, variables: Default::default() })
}

fn put(file: &Path, bytes: impl AsRef<[u8]>) {
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, bytes).unwrap();
}

fn claude_settings(installer: &Installer, bytes: impl AsRef<[u8]>) -> PathBuf {
    let file = installer.project.join(".claude/settings.json");
    put(&file, bytes);
    file
}

fn text(file: &Path) -> String {
    fs::read_to_string(file).unwrap()
}

fn value(file: &Path) -> Value {
    let text = text(file);
    let root = jsonc_parser::cst::CstRootNode::parse(
        text.trim_start_matches('\u{feff}'),
        &Default::default(),
    );
    root.unwrap().to_serde_value().unwrap()
}

fn is_empty(folder: &Path) -> bool {
    fs::read_dir(folder).unwrap().next().is_none()
}

#[test]
fn every_hook_installs_once_moves_with_the_program_and_leaves_nothing() {
    for (hook, scope) in HOOKS.into_iter().flat_map(|hook| [(hook, Project), (hook, User)]) {
        let (_root, old) = machine();
        let new = Installer { program: "/it's $new/lo".into(), ..old.clone() };
        let state = |installer: &Installer| installer.status(hook, scope).unwrap().state;
        assert_eq!(state(&old), State::Absent);
        assert!(!old.uninstall(hook, scope).unwrap().changed);

        let change = old.install(hook, scope).unwrap();
        assert!(change.changed && !change.next_steps.is_empty());
        assert!(!old.install(hook, scope).unwrap().changed);
        assert_eq!(state(&old), State::Current);
        assert_eq!(state(&new), State::Elsewhere { program: old.program.clone() });

        let first = text(&change.file);
        assert!(new.install(hook, scope).unwrap().changed);
        assert!(!text(&change.file).contains("/opt/bin"));
        assert_eq!(state(&old), State::Elsewhere { program: new.program.clone() });
        old.install(hook, scope).unwrap();
        assert_eq!(text(&change.file), first);

        assert!(new.uninstall(hook, scope).unwrap().changed);
        assert!(is_empty(&old.project) && is_empty(&old.home) && is_empty(&old.receipts));

        old.install(hook, scope).unwrap();
        fs::remove_dir_all(&old.receipts).unwrap();
        old.uninstall(hook, scope).unwrap();
        assert!(!change.file.exists(), "{}", text(&change.file));
    }
}

#[test]
fn user_files_follow_the_harnesss_variable() {
    let places = [
        ("CLAUDE_CONFIG_DIR", ".claude/settings.json", "/v/settings.json"),
        ("CODEX_HOME", ".codex/hooks.json", "/v/hooks.json"),
        ("GEMINI_CLI_HOME", ".gemini/settings.json", "/v/.gemini/settings.json"),
        ("COPILOT_HOME", ".copilot/hooks/leftoff.json", "/v/hooks/leftoff.json"),
        (
            "XDG_CONFIG_HOME",
            ".config/opencode/plugins/leftoff.js",
            "/v/opencode/plugins/leftoff.js",
        ),
        ("PI_CODING_AGENT_DIR", ".pi/agent/extensions/leftoff.js", "/v/extensions/leftoff.js"),
        ("FACTORY_HOME_OVERRIDE", ".factory/settings.json", "/v/.factory/settings.json"),
    ];
    let (_root, mut installer) = machine();
    for (hook, (variable, default, moved)) in HOOKS.into_iter().zip(places) {
        for (setting, file) in [("", default), ("/v", moved)] {
            installer.variables = [(variable.into(), setting.into())].into();
            assert_eq!(installer.status(hook, User).unwrap().file, installer.home.join(file));
        }
    }
}

#[test]
fn files_as_people_save_them_keep_their_content_and_come_back_exactly() {
    let theirs = r#"{"hooks": [{"type": "command", "command": "leftoff hook claude"}]}"#;
    let members = [
        r#""model": "é\u00e9""#.to_owned(),
        r#""big": 1.50e3"#.to_owned(),
        r#""deny": []"#.to_owned(),
    ];
    let hooks = [
        "{}".to_owned(),
        r#"{"Stop": []}"#.to_owned(),
        format!(r#"{{"Stop": [{theirs}], "Other": [{theirs}]}}"#),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let newline = random.choice(["\n", "\r\n"]).unwrap();
        let gap =
            random.choice(["", " ", "\n  ", "\n\t", " // note\n    ", " /* note */ "]).unwrap();
        let mut chosen: Vec<_> = members.iter().filter(|_| random.bool()).cloned().collect();
        chosen.extend(hooks.get(random.usize(..4)).map(|hooks| format!("\"hooks\": {hooks}")));
        random.shuffle(&mut chosen);
        let bom = random.choice(["", "\u{feff}"]).unwrap();
        let comma = if !chosen.is_empty() && random.bool() { "," } else { "" };
        let body = chosen.join(&format!(",{gap}"));
        let original =
            format!("{bom}{{{gap}{body}{comma}\n}}{}", random.choice(["", "\n"]).unwrap())
                .replace('\n', newline);

        let (_root, installer) = machine();
        let file = claude_settings(&installer, &original);
        let before = value(&file);
        installer.install(&Claude, Project).unwrap();
        let installed = text(&file);
        assert!(installed.starts_with(&format!("{bom}{{")), "{installed:?}");
        assert_eq!(installed.matches("note").count(), original.matches("note").count());
        assert_eq!(
            installed.matches(newline).count(),
            installed.matches('\n').count(),
            "{installed:?}"
        );
        assert!(chosen.iter().all(|member| member.contains("hooks") || installed.contains(member)));
        assert_eq!(installer.status(&Claude, Project).unwrap().state, State::Current);
        installer.uninstall(&Claude, Project).unwrap();
        assert_eq!(text(&file), original);

        // After an edit of the user's, the entries have to be picked out one by one.
        put(&file, &original);
        installer.install(&Claude, Project).unwrap();
        put(&file, format!("{installed}// later"));
        installer.uninstall(&Claude, Project).unwrap();
        assert_eq!(value(&file), before, "{original}");
        assert_eq!(
            text(&file).matches("note").count(),
            original.matches("note").count(),
            "{original}"
        );
        assert!(text(&file).ends_with("// later"));
    }
}

#[test]
fn a_file_with_no_settings_comes_back_too() {
    for original in ["", "\n", "\u{feff}", "{}", "// nothing yet", "/* nothing */\r\n"] {
        let (_root, installer) = machine();
        let file = claude_settings(&installer, original);
        installer.install(&Claude, Project).unwrap();
        assert!(value(&file)["hooks"]["Stop"].is_array(), "{original:?}");
        installer.uninstall(&Claude, Project).unwrap();
        assert_eq!(text(&file), original);
    }
}

#[test]
fn a_hook_that_the_user_put_in_our_group_survives() {
    let (_root, installer) = machine();
    let file = installer.install(&Claude, Project).unwrap().file;
    let mut settings = value(&file);
    let theirs = json!({"type": "command", "command": "say done"});
    settings["hooks"]["Stop"][0]["hooks"].as_array_mut().unwrap().push(theirs.clone());
    settings["hooks"]["Retired"] = settings["hooks"]["SessionEnd"].clone();
    put(&file, settings.to_string());

    installer.install(&Claude, Project).unwrap();
    assert_eq!(value(&file)["hooks"].get("Retired"), None);
    assert_eq!(value(&file)["hooks"]["Stop"].to_string().matches("hook claude").count(), 1);
    installer.uninstall(&Claude, Project).unwrap();
    assert_eq!(value(&file), json!({"hooks": {"Stop": [{"hooks": [theirs]}]}}));
}

#[test]
fn a_bad_file_is_refused_with_its_cause() {
    let cases: [(&[u8], &str); 7] = [
        (b"{\n\"a\": 1\n\"b\": 2}", "not valid JSON: Expected comma on line 2"),
        (b"{\"a\": ", "not valid JSON"),
        (b"[]", "the top level must be an object"),
        (b"{\"hooks\": null}", "\"hooks\" must be an object"),
        (b"{\"hooks\": {\"Stop\": {}}}", "\"hooks.Stop\" must be a list"),
        (b"{\"hooks\": {}, \"hooks\": {}}", "the key \"hooks\" twice"),
        (b"\xff\xfe{\0}\0", "not UTF-8"),
    ];
    for (bytes, cause) in cases {
        let (_root, installer) = machine();
        let file = claude_settings(&installer, bytes);
        let message = installer.install(&Claude, Project).unwrap_err().to_string();
        assert!(message.contains(cause) && message.contains("settings.json"), "{message}");
        assert!(installer.status(&Claude, Project).is_err());
        assert_eq!(fs::read(&file).unwrap(), bytes);
    }
}

#[test]
fn what_is_not_ours_or_not_possible_is_refused() {
    let (_root, mut installer) = machine();
    let plugin = installer.project.join(".opencode/plugins/leftoff.js");
    put(&plugin, "// mine");
    let refusal = |hook| installer.install(hook, Project).unwrap_err().to_string();
    assert!(refusal(&OpenCode).contains("did not write it"));
    assert!(!installer.uninstall(&OpenCode, Project).unwrap().changed);
    assert_eq!(text(&plugin), "// mine");
    fs::create_dir_all(installer.project.join(".codex/hooks.json")).unwrap();
    assert!(refusal(&Codex).contains("not a regular file"));
    assert_eq!(refusal(&leftoff_hook_oz::Oz), "oz has no settings for hooks");
    installer.program = "leftoff".into();
    assert!(matches!(installer.install(&Claude, Project), Err(InstallError::Program(_))));
}

#[test]
fn a_link_stays_a_link_and_its_file_keeps_its_mode() {
    let (root, installer) = machine();
    let (link, real) =
        (installer.home.join(".claude/settings.json"), root.path().join("dot/s.json"));
    fs::create_dir(link.parent().unwrap()).unwrap();
    symlink("../../dot/s.json", &link).unwrap();
    installer.install(&Claude, User).unwrap();
    assert!(link.is_symlink() && text(&real).contains("hook claude"));
    installer.uninstall(&Claude, User).unwrap();
    assert!(link.is_symlink() && !real.exists());

    put(&real, "{}");
    fs::set_permissions(&real, Permissions::from_mode(0o640)).unwrap();
    for change in [Installer::install, Installer::uninstall] {
        assert!(change(&installer, &Claude, User).unwrap().changed && link.is_symlink());
        assert_eq!(fs::metadata(&real).unwrap().permissions().mode() & 0o777, 0o640);
    }
}

#[test]
fn the_command_runs_any_path_and_is_silent_whatever_happens() {
    let (root, mut installer) = machine();
    installer.program = root.path().join("it's $HOME `x` \"é\" \\\n/leftoff");
    let settings = value(&installer.install(&Copilot, User).unwrap().file);
    let run = || {
        let command = settings["hooks"]["agentStop"][0]["bash"].as_str().unwrap();
        let output = Command::new("sh").args(["-c", command]).current_dir(&root).output().unwrap();
        assert!(output.status.success() && output.stdout.is_empty() && output.stderr.is_empty());
    };
    run();
    put(&root.path().join("hook"), "echo \"$@\" > called; echo out; echo error >&2; exit 2");
    fs::create_dir(installer.program.parent().unwrap()).unwrap();
    // The shell takes the first argument, `hook`, for its script.
    symlink("/bin/sh", &installer.program).unwrap();
    run();
    assert_eq!(text(&root.path().join("called")), "copilot agentStop\n");
}

#[test]
fn a_run_is_wired_only_where_that_is_needed_and_possible() {
    let (root, mut other) = machine();
    other.program = "/bin/sh".into();
    let this = Installer { program: "/opt/bin/leftoff".into(), ..other.clone() };
    let hook_up = |installer: &Installer, hook| {
        installer.hook_up(hook, &["agent".into()], &root.path().join("run")).unwrap()
    };
    assert_eq!(hook_up(&this, &leftoff_hook_oz::Oz), Hookup::Ready);
    assert_eq!(hook_up(&this, &Codex), Hookup::Missing);
    other.install(&Claude, User).unwrap();
    assert_eq!(hook_up(&other, &Claude), Hookup::Ready);
    assert!(matches!(hook_up(&this, &Claude), Hookup::Wired(_)));

    let file = other.install(&Codex, User).unwrap().file;
    assert_eq!(hook_up(&this, &Codex), Hookup::Ready);
    put(&file, text(&file).replace("|Bash", ""));
    assert_eq!(hook_up(&this, &Codex), Hookup::Outdated(User));
    put(&file, text(&file).replace("/bin/sh", "/gone"));
    assert_eq!(hook_up(&this, &Codex), Hookup::Missing);
}

#[test]
fn wiring_adds_to_what_the_user_has() {
    let (root, mut installer) = machine();
    let folder = root.path().join("run");
    let theirs = [("CLAUDE_CODE_PLUGIN_DIRS", "/theirs"), ("OPENCODE_CONFIG_CONTENT", "{}")];
    installer.variables = theirs.map(|(name, value)| (name.into(), value.into())).into();
    let words = |line: &str| line.split(' ').map(OsString::from).collect::<Vec<_>>();
    let wire = |hook, line| installer.wire(hook, &words(line), &folder).unwrap();

    let claude = wire(&Claude, "sh -c claude").unwrap();
    assert_eq!(claude.command, words("sh -c claude"));
    let folders = format!("/theirs:{}", folder.display());
    assert_eq!(claude.variables, [("CLAUDE_CODE_PLUGIN_DIRS", folders.into())]);
    assert!(text(&folder.join("hooks/hooks.json")).contains("/opt/bin/leftoff hook claude"));

    let opencode = wire(&OpenCode, "opencode").unwrap();
    assert_eq!(opencode.variables, [("OPENCODE_CONFIG", folder.join("opencode.json").into())]);

    let copilot = wire(&Copilot, "/bin/copilot -p go").unwrap().command;
    assert_eq!(copilot, words(&format!("/bin/copilot --plugin-dir {} -p go", folder.display())));
    assert_eq!(wire(&Copilot, "sh -c copilot"), None);
    assert_eq!(wire(&Codex, "codex"), None);
    assert!(is_empty(&installer.project) && is_empty(&installer.home));
}
