//! Reaching a remote as the user's own git would from the workspace, but with nobody to ask.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fs, io};

use leftoff_core::{Cancel, Scratch, SinkError, Surroundings};
use leftoff_git::{Git, is_safe_url, without_secrets};

/// What git calls the store. A URL among its arguments would show a password to every user.
pub(crate) const REMOTE: &str = "leftoff-store";

/// How the settings start that bear on reaching a remote.
const BEARING: &[&str] = &[
    "credential.",
    "http.",
    "url.",
    "ssh.",
    "protocol.",
    "core.sshcommand",
    "core.askpass",
    "core.gitproxy",
];

const SSH_OPTIONS: &str = "-o BatchMode=yes -o ConnectTimeout=30 -o ServerAliveInterval=20";

/// Some programs answer by themselves, as in CI. One that takes longer is waiting for a person.
const ASKPASS: &str = r#"#!/bin/sh
"$LEFTOFF_ASKPASS" "$@" 2>/dev/null & asking=$!
(sleep 5; kill $asking) >/dev/null 2>&1 & timer=$!
wait $asking; code=$?
kill $timer 2>/dev/null
exit $code
"#;

type Settings = Vec<(String, String)>;

pub(crate) struct Access {
    url: String,
    surroundings: Surroundings,
    /// All that git sees in the workspace.
    settings: Settings,
    /// Those that it sees only there, such as the token of a CI checkout.
    local: OnceLock<Settings>,
    askpass: OnceLock<Option<(PathBuf, Scratch)>>,
}

fn settings(git: Git) -> Result<Settings, SinkError> {
    let listed = git.args(["--list", "--null"]).run().map_err(SinkError::permanent)?;
    let setting = |entry: &str| {
        let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
        (key.to_owned(), value.to_owned())
    };
    Ok(String::from_utf8_lossy(&listed).split_terminator('\0').map(setting).collect())
}

fn values<'a>(settings: &'a Settings, key: &str) -> impl Iterator<Item = &'a str> {
    settings.iter().filter(move |(known, _)| known == key).map(|(_, value)| &value[..])
}

/// The folder may have been moved since.
fn git_in(folder: &Path, subcommand: &str, cancel: &Cancel) -> Git {
    Git::new(subcommand, cancel).within(if folder.is_dir() { folder } else { "/".as_ref() })
}

impl Access {
    /// This reads git's settings, and makes no request.
    pub(crate) fn new(remote: &str, surroundings: Surroundings) -> Result<Self, SinkError> {
        let git = |subcommand| git_in(&surroundings.folder, subcommand, &Cancel::default());
        let settings = settings(git("config"))?;
        let named = |key| values(&settings, &format!("remote.{remote}.{key}")).next();
        // One URL is for reading and writing, so it is the one that takes pushes.
        let url = match named("pushurl").or_else(|| named("url")) {
            Some(path) if !path.contains(':') && !path.starts_with(['/', '~']) => {
                let root = git("rev-parse").arg("--show-toplevel").run();
                let root = String::from_utf8(root.unwrap_or_default()).unwrap_or_default();
                format!("{}/{path}", root.trim_end_matches('\n'))
            }
            Some(url) => url.to_owned(),
            None if is_safe_url(remote) => remote.to_owned(),
            None => {
                return Err(SinkError::permanent(format!(
                    "{:?} is neither a git remote of {} nor an ssh, https or file URL; \
                     `git remote -v` lists the remotes",
                    without_secrets(remote),
                    surroundings.folder.display()
                )));
            }
        };
        Ok(Self { url, surroundings, settings, local: OnceLock::new(), askpass: OnceLock::new() })
    }

    pub(crate) fn location(&self) -> String {
        format!("git+{}", without_secrets(&self.url))
    }

    pub(crate) fn scratch(&self) -> Scratch {
        Scratch::new(self.surroundings.scratch.clone())
    }

    /// `git subcommand` on a private repository, or on none. This blocks.
    pub(crate) fn git(&self, subcommand: &str, repository: Option<&Path>, cancel: &Cancel) -> Git {
        git_in(&self.surroundings.folder, subcommand, cancel)
            .env("GIT_DIR", repository.unwrap_or("/dev/null".as_ref()))
            // Ciphertext neither shrinks nor resembles other ciphertext.
            .setting("pack.compression", "0")
            .setting("pack.window", "0")
            .setting("core.fsync", "none")
    }

    /// The same, for a subcommand that talks to [`REMOTE`].
    pub(crate) fn signed_in(
        &self,
        subcommand: &str,
        repository: Option<&Path>,
        cancel: &Cancel,
    ) -> Git {
        let askpass = self.askpass().unwrap_or_default();
        let mut git = (self.git(subcommand, repository, cancel).unattended())
            .setting("http.lowSpeedLimit", "1")
            .setting("http.lowSpeedTime", "60")
            .env("GCM_INTERACTIVE", "never")
            .env("SSH_ASKPASS_REQUIRE", "never")
            .env("GIT_ASKPASS", self.hurried(&askpass).unwrap_or("".as_ref()))
            .env("LEFTOFF_ASKPASS", askpass);
        if let Some(command) = self.ssh_command() {
            git = git.env("GIT_SSH_COMMAND", command);
        }
        let mut own = vec![(format!("remote.{REMOTE}.url"), self.url.clone())];
        if self.url.starts_with('/') || self.url.starts_with("file://") {
            // A server spends most of a fetch looking for deltas. This one can be told not to.
            let server = "git -c pack.window=0 -c pack.compression=0 upload-pack";
            own.push((format!("remote.{REMOTE}.uploadpack"), server.into()));
        }
        let mut count = env::var("GIT_CONFIG_COUNT").map_or(0, |it| it.parse().unwrap_or(0usize));
        for (key, value) in self.local().iter().chain(&own) {
            git = git.env(&format!("GIT_CONFIG_KEY_{count}"), key);
            git = git.env(&format!("GIT_CONFIG_VALUE_{count}"), value);
            count += 1;
        }
        git.env("GIT_CONFIG_COUNT", count.to_string())
    }

    fn local(&self) -> &Settings {
        self.local.get_or_init(|| {
            // Git reads the others by itself, and would send a header twice.
            let mut usual =
                settings(self.git("config", None, &Cancel::default())).unwrap_or_default();
            let mut local = self.settings.clone();
            local.retain(|setting| {
                BEARING.iter().any(|start| setting.0.starts_with(start))
                    && usual.extract_if(.., |known| known == setting).next().is_none()
            });
            local
        })
    }

    fn chosen(&self, variable: &str, key: &str) -> Option<OsString> {
        env::var_os(variable).or_else(|| values(&self.settings, key).last().map(Into::into))
    }

    fn askpass(&self) -> Option<OsString> {
        self.chosen("GIT_ASKPASS", "core.askpass")
    }

    /// A program that gives this one only a moment.
    fn hurried(&self, askpass: &OsString) -> Option<&Path> {
        let write = || {
            let scratch = self.scratch();
            let path = scratch.folder()?.join("askpass");
            fs::write(&path, ASKPASS)?;
            fs::set_permissions(&path, PermissionsExt::from_mode(0o700))?;
            io::Result::Ok((path, scratch))
        };
        let written = self.askpass.get_or_init(|| (!askpass.is_empty()).then(write)?.ok());
        written.as_ref().map(|(path, _)| path.as_path())
    }

    /// The user's command with our options, if it is known to take them.
    fn ssh_command(&self) -> Option<String> {
        let command = match self.chosen("GIT_SSH_COMMAND", "core.sshcommand") {
            Some(command) => command.into_string().ok()?,
            None => env::var_os("GIT_SSH").is_none().then(|| "ssh".into())?,
        };
        let program = Path::new(command.split_whitespace().next()?);
        program.ends_with("ssh").then(|| format!("{command} {SSH_OPTIONS}"))
    }
}
