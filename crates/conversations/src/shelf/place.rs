//! Putting a session where its client looks for it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use jiff::Timestamp;
use leftoff_core::{Task, create_private_folder};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::compare::compare;
use super::follow::{Cursor, Local, export, last_lines};
use super::{Error, Secrets, Session, Shelf, Version};
use crate::strand::Segment;
use crate::{Client, Site, Target};

/// A session that its client can resume.
#[derive(Clone)]
pub struct Placed {
    /// Its client.
    pub client: &'static dyn Client,
    /// The client's id for it.
    pub session: String,
    /// What the user should know.
    pub notes: Vec<String>,
    site: Site,
}

impl Placed {
    /// The program and arguments that resume it; see [`Client::arguments`].
    pub fn command(&self, own: &[OsString], is_headless: bool) -> Vec<OsString> {
        let arguments = self.client.arguments(&self.site, &self.session, own, is_headless);
        [self.client.name().into()].into_iter().chain(arguments).collect()
    }
}

impl Shelf {
    /// Gives a client the task's latest session, or the one whose id starts with `id`. A session
    /// of another client than the one to go on `with` is retold.
    pub fn resume(
        &mut self,
        task: Option<&Task>,
        id: Option<&str>,
        with: Option<&'static dyn Client>,
        secrets: Secrets<'_>,
    ) -> Result<Placed, Error> {
        let mut places = self.latest(task, secrets);
        let id_at = |at: &usize| self.index.sessions[*at].version.id.clone();
        let mut ids: Vec<_> = places.iter().map(id_at).collect();
        ids.sort();
        ids.dedup();
        if let Some(start) = id.filter(|_| !ids.is_empty()) {
            let fitting: Vec<_> = ids.iter().filter(|id| id.starts_with(start)).collect();
            let id = match fitting[..] {
                [id, ..] if id == start || fitting.len() == 1 => id,
                _ => return Err(Error::NoSuchSession(start.into(), ids)),
            };
            places.retain(|at| id_at(at) == *id);
        }
        let mut at = places.pop().ok_or(Error::NoConversation)?;
        let session = &self.index.sessions[at];
        let mut notes = Vec::from_iter(session.version.gaps());
        if let Some(client) = with.filter(|it| it.name() != session.version.harness) {
            at = self.retell(at, client, &mut notes)?;
        }
        self.index.sessions[at].tasks.extend(task.cloned());
        self.place(at, notes, secrets)
    }

    pub(super) fn place(
        &mut self,
        at: usize,
        mut notes: Vec<String>,
        secrets: Secrets<'_>,
    ) -> Result<Placed, Error> {
        let client = self.index.sessions[at].client()?;
        let at = match self.continue_own(at, client, secrets)? {
            Some(own) => own,
            None => self.install(at, client, &mut notes)?,
        };
        self.index.sessions[at].used = self.index.sessions[at].used.max(Timestamp::now());
        let session = self.index.sessions[at].version.id.clone();
        self.save()?;
        Ok(Placed { client, session, notes, site: self.site.clone() })
    }

    /// If the client has this session, or its start and no more, adds the rest and gives its place.
    fn continue_own(
        &mut self,
        at: usize,
        client: &dyn Client,
        secrets: Secrets<'_>,
    ) -> io::Result<Option<usize>> {
        let wanted = self.index.sessions[at].clone();
        for own in std::iter::once(at).chain(0..self.index.sessions.len()) {
            let session = &self.index.sessions[own];
            let is_other = wanted.local.is_some() && own != at;
            if is_other || session.local.is_none() || !session.version.is_kin_of(&wanted.version) {
                continue;
            }
            if let (Some(local), Some(_)) = (&mut self.index.sessions[own].local, client.database())
                && !local.is_fresh
            {
                local.heard.get_or_insert(Timestamp::UNIX_EPOCH);
            }
            self.refresh(own, secrets)?;
            let mut session = self.index.sessions[own].clone();
            let found = client.find(&self.site, &session.version.id);
            let real = |path: Option<std::path::PathBuf>| path?.canonicalize().ok();
            if found.is_none()
                || real(found) != real(session.transcript(&self.site))
                || session.is_gone()
            {
                continue;
            } else if own == at {
                return Ok(Some(at));
            }
            let strands = [session.version.main(), wanted.version.main()];
            let comparison = compare(&self.segments, client, strands)?;
            match comparison.goes_on {
                _ if !session.version.is_kin_of(&wanted.version) => continue,
                [true, true] => continue,
                [_, false] => {}
                [false, true] => {
                    self.extend(&mut session, &wanted.version, comparison.common[1])?
                }
            }
            session.tasks.extend(wanted.tasks);
            self.index.sessions[own] = session;
            self.index.sessions.remove(at);
            return Ok(Some(own - usize::from(own > at)));
        }
        Ok(None)
    }

    /// Adds what `longer` has from `start` on to the client's copy of `session`.
    fn extend(&self, session: &mut Session, longer: &Version, start: u64) -> io::Result<()> {
        let client = session.client().map_err(io::Error::other)?;
        self.write(session, "", longer.main(), Some(start))?;
        for (part, strand) in longer.parts.iter().filter(|(part, _)| !part.is_empty()) {
            let own = session.version.part(part);
            let comparison = compare(&self.segments, client, [own, strand])?;
            let is_start = comparison.common[0] == crate::strand::length(own);
            if own.is_empty() || is_start || part.ends_with(".json") {
                let start = (!own.is_empty()).then_some(comparison.common[1]);
                self.write(session, part, strand, start)?;
            }
        }
        session.version.is_marked |= longer.is_marked;
        session.version.unknown.extend(longer.unknown.clone());
        Ok(())
    }

    /// Writes it as a session that is new to the client, and gives its place.
    fn install(
        &mut self,
        at: usize,
        client: &dyn Client,
        notes: &mut Vec<String>,
    ) -> io::Result<usize> {
        let wanted = self.index.sessions[at].clone();
        let mut id = wanted.version.id.clone();
        let is_taken = client.find(&self.site, &id).is_some()
            && (client.database().is_none() || export(client, &self.site, &id, None)?.is_some());
        if is_taken {
            let new = client.new_id();
            notes.push(format!(
                "{} here has another session {id}, which stays as it is; this one is now {new}",
                client.name()
            ));
            id = new;
        }
        let version = Version { id: id.clone(), ..wanted.version.with_main(Vec::new()) };
        let local = Local { has_substance: true, ..Local::default() };
        let mut session = Session { version, local: Some(local), ..wanted.clone() };
        // The main transcript comes last, so that the client finds all of a session or none.
        for (part, strand) in wanted.version.parts.iter().rev() {
            self.write(&mut session, part, strand, None)?;
        }
        if let Some(gone) = self.local(client.name(), &id) {
            self.index.sessions[gone].local = None;
        }
        self.index.sessions[at] = session;
        Ok(at)
    }

    /// Gives the client a part of a session: all of it, or what follows `start`.
    fn write(
        &self,
        session: &mut Session,
        part: &str,
        strand: &[Segment],
        start: Option<u64>,
    ) -> io::Result<()> {
        let (client, site) = (session.client().map_err(io::Error::other)?, &self.site);
        let id = &session.version.id.clone();
        let stage = |folder: &Path, start: u64, after: Option<&Value>| {
            let (mut file, mut failure) =
                (NamedTempFile::with_prefix_in(".leftoff", folder)?, Ok(()));
            let lines = self.segments.values(strand, start, &mut failure);
            let mut out = BufWriter::new(file.as_file_mut());
            let target = Target { site, id, part, after };
            client.write(
                &target,
                &mut lines.filter_map(|it| client.shape(part).allowed(it)),
                &mut out,
            )?;
            out.flush()?;
            drop(out);
            failure.and_then(|()| file.rewind()).map(|()| file)
        };
        let cursor = if let Some(database) = client.database() {
            let after = start.map(|_| Value::Null);
            let staged = stage(&site.scratch.folder()?, start.unwrap_or(0), after.as_ref())?;
            database.import(site, staged.path())?;
            let exported = export(client, site, id, None)?;
            let refused =
                || io::Error::other(format!("{} did not take the session", client.name()));
            Cursor::in_export(&exported.ok_or_else(refused)?, u64::MAX)?.0
        } else {
            let own = (start.is_some() && part.is_empty()).then(|| client.find(site, id)).flatten();
            let Some(path) =
                own.map_or_else(|| client.file_for(site, id, part), |it| Ok(Some(it)))?
            else {
                return Ok(());
            };
            let folder = path.parent().unwrap_or(&path);
            create_private_folder(folder)?;
            let file = match start.filter(|_| path.exists()) {
                Some(_) if part.ends_with(".json") => stage(folder, 0, None)?.persist(&path)?,
                Some(start) => {
                    let file = File::options().read(true).append(true).open(&path)?;
                    let last = last_lines(&file)?.pop().unwrap_or_default();
                    append(&file, stage(&site.scratch.folder()?, start, Some(&last))?)?;
                    file
                }
                None if path.exists() && !part.is_empty() => return Ok(()),
                None => stage(folder, 0, None)?.persist_noclobber(&path)?,
            };
            Cursor::in_file(&file, file.metadata()?.len())?
        };
        session.version.parts.insert(part.into(), strand.to_vec());
        session.local.get_or_insert_default().cursors.insert(part.into(), cursor);
        Ok(())
    }
}

/// Adds all of `more` or none, on a line of its own.
fn append(mut file: &File, mut more: NamedTempFile) -> io::Result<()> {
    let (length, mut last) = (file.metadata()?.len(), [b'\n']);
    file.read_at(&mut last, length.saturating_sub(1))?;
    let added = file.write_all(if last == *b"\n" { b"" } else { b"\n" });
    let added = added.and_then(|()| io::copy(&mut more, &mut file));
    added.map(drop).inspect_err(|_| _ = file.set_len(length))
}
