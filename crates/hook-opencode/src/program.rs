//! Asking OpenCode's own program, since its sessions are in a database with all other projects.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fmt, fs, thread};

use leftoff_conversations::{Database, Site, put_line};
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Value, json};

use crate::OpenCode;
use crate::sessions::without_session;

const PROGRAM: &str = "opencode";

/// What it printed, or else its complaint. Anything but an import runs outside the workspace,
/// since the program writes in the `.git` that it finds.
pub(crate) fn run(
    site: &Site,
    (program, folder): (Option<&Path>, Option<&Path>),
    arguments: &[&str],
) -> io::Result<Result<BufReader<File>, String>> {
    let room = site.scratch.folder()?;
    let (out, complaint) = (room.join("out"), room.join("complaint"));
    let program = program.filter(|it| it.is_file()).unwrap_or(PROGRAM.as_ref());
    let folder = folder.unwrap_or(&room);
    let mut child = Command::new(program)
        .args(arguments)
        .arg("--pure")
        .current_dir(folder)
        .env("PWD", folder)
        .env("GIT_CEILING_DIRECTORIES", room.parent().unwrap_or(&room))
        .stdin(Stdio::null())
        // It cuts short what it writes to a pipe.
        .stdout(File::create(&out)?)
        .stderr(File::create(&complaint)?)
        .spawn()
        .map_err(|error| {
            io::Error::new(error.kind(), format!("cannot start {PROGRAM}: {error}"))
        })?;
    loop {
        match (child.try_wait()?, site.cancel.check()) {
            (Some(status), _) if status.success() => {
                return Ok(Ok(BufReader::new(File::open(out)?)));
            }
            (Some(_), _) => {
                let complaint = String::from_utf8_lossy(&fs::read(complaint)?).replace('\n', " ");
                return Ok(Err(format!(
                    "`{PROGRAM} {}` failed: {:.400}",
                    arguments[0],
                    complaint.trim()
                )));
            }
            (None, Ok(())) => thread::sleep(Duration::from_millis(10)),
            (None, Err(late)) => {
                return child.kill().and_then(|()| child.wait()).and(Err(late.into()));
            }
        }
    }
}

/// The JSON that it prints, or null.
pub(crate) fn ask(site: &Site, folder: Option<&Path>, arguments: &[&str]) -> Value {
    let printed = run(site, (None, folder), arguments).ok().and_then(Result::ok);
    printed.and_then(|json| serde_json::from_reader(json).ok()).unwrap_or_default()
}

/// The database's file that changed last.
pub(crate) fn database(site: &Site) -> Option<PathBuf> {
    let folder = site.folder("XDG_DATA_HOME", ".local/share").join(PROGRAM);
    let main = folder.join(std::env::var_os("OPENCODE_DB").unwrap_or("opencode.db".into()));
    let changed = |file: PathBuf| Some((file.metadata().ok()?.modified().ok()?, file));
    let log = PathBuf::from(format!("{}-wal", main.display()));
    [main, log].into_iter().filter_map(changed).max().map(|(_, file)| file)
}

impl Database for OpenCode {
    fn export(
        &self,
        site: &Site,
        id: &str,
        program: Option<&Path>,
        out: &mut dyn Write,
    ) -> io::Result<bool> {
        match run(site, (program, None), &["export", id])? {
            Ok(json) => {
                Export(out).deserialize(&mut serde_json::Deserializer::from_reader(json))?
            }
            Err(complaint) if complaint.contains("not found") => return Ok(false),
            Err(complaint) => return Err(io::Error::other(complaint)),
        }
        Ok(true)
    }

    fn import(&self, site: &Site, file: &Path) -> io::Result<()> {
        let imported =
            run(site, (None, Some(&site.workspace)), &["import", &file.to_string_lossy()])?;
        imported.map(drop).map_err(io::Error::other)
    }
}

/// Turns `{info, messages}` into lines, one message at a time.
struct Export<'a>(&'a mut dyn Write);

impl<'de> DeserializeSeed<'de> for Export<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Export<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an exported session")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some(name) = fields.next_key::<String>()? {
            match name.as_str() {
                "info" => {
                    let info: Value = fields.next_value()?;
                    let line = json!({"id": "session", "title": info["title"], "version": info["version"]});
                    put_line(self.0, &line).map_err(de::Error::custom)?;
                }
                "messages" => fields.next_value_seed(Export(self.0))?,
                _ => _ = fields.next_value::<IgnoredAny>()?,
            }
        }
        Ok(())
    }

    /// A last reply that is still being written waits, since an import never changes a message.
    fn visit_seq<A: SeqAccess<'de>>(self, mut messages: A) -> Result<(), A::Error> {
        let mut next = messages.next_element::<Value>()?;
        while let Some(message) = next {
            next = messages.next_element()?;
            let info = &message["info"];
            if next.is_some() || info["role"] != "assistant" || !info["time"]["completed"].is_null()
            {
                put_line(self.0, &without_session(message)).map_err(de::Error::custom)?;
            }
        }
        Ok(())
    }
}
