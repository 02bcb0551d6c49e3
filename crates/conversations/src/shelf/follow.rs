//! Copying what a client has added to its transcripts.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use leftoff_core::Hash;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tracing::warn;

use super::version::is_part_name;
use super::{Secrets, Session, Shelf, Version};
use crate::client::{is_plain, read};
use crate::lines::{Lines, parse};
use crate::shape::{Unknown, note};
use crate::strand::{Appender, Mark, Segment};
use crate::{Client, Kind, Reading, Site, clients, first_lines, random_uuid};

/// File times are coarse, so this much counts as the same moment.
const SLACK: Duration = Duration::from_secs(2);
/// How long after a turn's end a client may take to write its reply.
const LONGEST_LAG: Duration = Duration::from_secs(3);
/// For how long files are looked at again that a search has seen.
const SEARCHED_AGAIN: Duration = Duration::from_secs(60);
const LARGEST_VALUE: u64 = 4 << 20;
const DEEPEST_BASE: usize = 32;

/// How a session stands to the client's own copy.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Local {
    pub(super) hint: Option<PathBuf>,
    /// When a hook last spoke of it, until that has been acted on.
    pub(super) heard: Option<Timestamp>,
    pub(super) is_in_turn: bool,
    pub(super) pending: VecDeque<Pending>,
    /// By the part's name.
    pub(super) cursors: BTreeMap<String, Cursor>,
    /// The size and time that the transcript had when all of it had been read.
    pub(super) stamp: Option<(u64, SystemTime)>,
    /// It has been read since the shelf was opened.
    #[serde(skip)]
    pub(super) is_fresh: bool,
    /// Whether anything has been said in it.
    pub(super) has_substance: bool,
}

/// A mark that has yet to find its place.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Pending {
    pub(super) mark: Mark,
    /// The transcript's length then. A database has none.
    pub(super) offset: Option<u64>,
    pub(super) prompt: Option<Hash>,
}

/// How far a transcript has been read.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Cursor {
    /// In bytes, or for a database in lines.
    at: u64,
    /// Of what comes just before that. It shows whether the transcript has been rewritten.
    check: Hash,
}

impl Cursor {
    pub(super) fn in_file(file: &File, at: u64) -> io::Result<Self> {
        let mut before = vec![0; at.min(1024) as usize];
        let start = at - before.len() as u64;
        file.read_exact_at(&mut before, start)?;
        Ok(Self { at, check: Hash::of(&before) })
    }

    /// After at most so many lines of an export, with the offset of that place.
    pub(super) fn in_export(mut file: &File, most: u64) -> io::Result<(Self, u64)> {
        file.rewind()?;
        let (mut lines, mut last, mut at) = (Lines::new(file, 0), Vec::new(), 0);
        while at < most
            && let Some(line) = lines.next()?
        {
            last.clear();
            last.extend(line);
            at += 1;
        }
        let check = Hash::of_json(&parse(&last).unwrap_or_default()["id"]);
        Ok((Self { at, check }, lines.at))
    }

    /// Where to go on reading, unless the transcript has been rewritten.
    fn offset_in(self, file: &File, is_export: bool) -> Option<u64> {
        let (now, offset) = match is_export {
            true => Self::in_export(file, self.at).ok()?,
            false => (Self::in_file(file, self.at).ok()?, self.at),
        };
        (now == self).then_some(offset)
    }
}

impl Session {
    /// Forgets its lines, so that they are read from the client again.
    pub(super) fn start_over(&mut self) {
        self.version = Version {
            family: random_uuid(),
            ..Version::new(&self.version.harness, &self.version.id)
        };
        if let Some(local) = &mut self.local {
            (local.cursors, local.stamp, local.has_substance) = Default::default();
        }
    }

    pub(super) fn has_substance(&self) -> bool {
        self.local.as_ref().map_or(!self.version.main().is_empty(), |it| it.has_substance)
    }

    /// Whether the client's database has lost it.
    pub(super) fn is_gone(&self) -> bool {
        self.local.as_ref().is_none_or(|local| !local.cursors.contains_key(""))
    }

    /// The client's file, or its database.
    pub(super) fn transcript(&self, site: &Site) -> Option<PathBuf> {
        let (client, local) = (self.client().ok()?, self.local.as_ref()?);
        let hint = local.hint.clone().filter(|it| client.database().is_none() && it.is_file());
        hint.or_else(|| client.find(site, &self.version.id))
    }
}

fn stamp(path: &Path) -> Option<(u64, SystemTime)> {
    let file = path.metadata().ok()?;
    Some((file.len(), file.modified().ok()?))
}

/// A session of a database, in a temporary file. `None` if there is no such session.
pub(super) fn export(
    client: &dyn Client,
    site: &Site,
    id: &str,
    hint: Option<&Path>,
) -> io::Result<Option<File>> {
    let Some(database) = client.database() else { return Ok(None) };
    let file = tempfile::tempfile_in(site.scratch.folder()?)?;
    let mut out = BufWriter::new(&file);
    let is_there = database.export(site, id, hint, &mut out)?;
    out.flush()?;
    drop(out);
    Ok(is_there.then_some(file))
}

impl Shelf {
    /// Looks in each client's folders for sessions that no hook has reported. A client's program
    /// is asked only if the search `is_thorough`.
    pub fn search(&mut self, is_thorough: bool) {
        // Those of an earlier clone at this path are not this workspace's.
        let born = self.site.workspace.metadata().and_then(|root| root.created());
        let born = born.unwrap_or(SystemTime::UNIX_EPOCH);
        for client in clients().into_iter().filter(|it| is_thorough || it.database().is_none()) {
            let (now, searched) = (SystemTime::now(), self.index.searched.get(client.name()));
            let since =
                searched.and_then(|it| it.checked_sub(SLACK)).map_or(born, |it| it.max(born));
            for id in client.sessions(&self.site, since).into_iter().filter(|id| is_plain(id)) {
                let at = self.adopt(client.name(), &id, Timestamp::UNIX_EPOCH);
                let local = self.index.sessions[at].local.get_or_insert_default();
                if client.database().is_some() {
                    local.heard.get_or_insert(Timestamp::UNIX_EPOCH);
                }
            }
            // Or every snapshot would write the index.
            let is_due = now.duration_since(since).is_ok_and(|it| it > SEARCHED_AGAIN);
            if (is_due || client.database().is_some()) && self.site.cancel.check().is_ok() {
                self.index.searched.insert(client.name().into(), now);
            }
        }
    }

    /// When it last went on, be that in the copy yet or not.
    pub(super) fn last_used(&self, session: &Session) -> Timestamp {
        let is_file = session.client().is_ok_and(|client| client.database().is_none());
        let local = session.local.as_ref();
        let changed = is_file.then(|| stamp(&session.transcript(&self.site)?)).flatten();
        let changed = changed.filter(|now| local.and_then(|it| it.stamp) != Some(*now));
        let changed = changed.and_then(|(_, time)| Timestamp::try_from(time).ok());
        changed.or(local.and_then(|it| it.heard)).map_or(session.used, |it| it.max(session.used))
    }

    pub(super) fn refresh_since(&mut self, time: Timestamp, secrets: Secrets<'_>) {
        let time = time.saturating_sub(SLACK).unwrap_or(time);
        for at in 0..self.index.sessions.len() {
            let session = &self.index.sessions[at];
            let is_due = |local: &Local| local.is_in_turn || local.heard >= Some(time);
            if session.local.as_ref().is_some_and(is_due) || self.last_used(session) >= time {
                self.refresh_or_warn(at, secrets);
            }
        }
    }

    pub(super) fn refresh_or_warn(&mut self, at: usize, secrets: Secrets<'_>) {
        if let Err(error) = self.refresh(at, secrets) {
            let id = &self.index.sessions[at].version.id;
            warn!("the latest turns of the session {id} could not be read: {error}");
        }
    }

    /// Brings one session up to date. If that fails, it stays as it was.
    pub(super) fn refresh(&mut self, at: usize, secrets: Secrets<'_>) -> io::Result<()> {
        let mut session = self.index.sessions[at].clone();
        let (Ok(client), Some(local)) = (session.client(), session.local.clone()) else {
            return Ok(());
        };
        let is_export = client.database().is_some();
        if client.lags() && !local.is_in_turn {
            local.heard.into_iter().for_each(|end| self.wait_for_reply(client, &session, end));
        }
        let Some(path) = session.transcript(&self.site) else { return Ok(()) };
        let now = stamp(&path);
        // A database changes with every session in it, and is slow to read.
        let has_changed = now != local.stamp && (!is_export || local.is_in_turn);
        if !has_changed && local.heard.is_none() {
            return Ok(());
        }
        let (id, used) = (session.version.id.clone(), self.last_used(&session));
        let file = match is_export {
            true => export(client, &self.site, &id, local.hint.as_deref())?,
            false => Some(File::open(&path)?),
        };
        let Some(file) = file else {
            let cursors = BTreeMap::new();
            self.index.sessions[at].local =
                Some(Local { heard: None, stamp: now, cursors, ..local });
            return Ok(());
        };
        let unread = session.version.main().is_empty().then_some(0);
        let start = local.cursors.get("").map_or(unread, |it| it.offset_in(&file, is_export));
        // The turns that a rewritten transcript has lost still belong to their runs.
        let former = start.is_none().then(|| Session { local: None, ..session.clone() });
        former.iter().for_each(|_| session.start_over());

        let before = session.version.unknown.len();
        let mut copy = Copy { shelf: self, client, secrets, session, has_news: false };
        copy.main(&file, &path, start.unwrap_or(0))?;
        for (name, path) in client.parts(&self.site, &id, &path) {
            if let Some(Err(error)) = is_part_name(&name).then(|| copy.part(&name, &path)) {
                warn!("{} does not travel: {error}", path.display());
            }
        }
        let Copy { mut session, has_news, .. } = copy;
        session
            .version
            .gaps()
            .filter(|_| session.version.unknown.len() > before)
            .inspect(|it| warn!("{it}"));
        let local = session.local.get_or_insert_default();
        if self.site.cancel.check().is_ok() {
            (local.heard, local.stamp, local.is_fresh) = (None, now, true);
        }
        if !is_export && path.to_str().is_some() {
            local.hint = Some(path);
        }
        if has_news {
            // A database's file does not tell when one of its sessions went on.
            let said = session.version.main().last().filter(|_| is_export).map(|it| it.until);
            let used = said.map_or(used, |said| said.min(Timestamp::now()).max(used));
            self.index.revision += 1;
            (local.has_substance, session.used, session.revision) =
                (true, used, self.index.revision);
        }
        session.masked.get_or_insert_with(secrets.edition);
        self.index.sessions[at] = session;
        self.index.sessions.extend(
            former
                .map(|it| Session { used: it.used.saturating_sub(SLACK).unwrap_or(it.used), ..it }),
        );
        Ok(())
    }

    fn wait_for_reply(&self, client: &dyn Client, session: &Session, end: Timestamp) {
        let last_said = || {
            let recent = last_lines(&File::open(session.transcript(&self.site)?).ok()?).ok()?;
            recent.iter().rev().find_map(|line| read(client, line).entries.pop()).map(|it| it.kind)
        };
        let is_recent = || Timestamp::now().duration_since(end).unsigned_abs() < LONGEST_LAG;
        while is_recent() && last_said() != Some(Kind::Reply) && self.site.cancel.check().is_ok() {
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Masks the secrets that have become known since a session was copied.
    pub(super) fn mask_again(&mut self, at: usize, secrets: Secrets<'_>) -> io::Result<()> {
        let (session, edition) = (&mut self.index.sessions[at], (secrets.edition)());
        let (Ok(client), true) =
            (session.client(), *session.masked.get_or_insert(edition) != edition)
        else {
            return Ok(());
        };
        for (part, strand) in &mut session.version.parts {
            for segment in strand {
                self.site.cancel.check()?;
                let mut lines = self.segments.lines(std::slice::from_ref(segment));
                let mut masked = Vec::new();
                while let Some(line) = lines.next()? {
                    let clean =
                        |it| client.shape(part).clean(it, secrets.mask, &mut Unknown::new());
                    if Mark::in_line(line).is_some() {
                        masked.extend([line, b"\n"].concat());
                    } else if let Some(line) = parse(line).and_then(clean) {
                        crate::put_line(&mut masked, &line)?;
                    }
                }
                *segment = self.segments.put(&masked, segment.until)?;
            }
        }
        session.masked = Some(edition);
        Ok(())
    }
}

/// The whole lines in a file's last 4 MiB.
pub(super) fn last_lines(mut file: &File) -> io::Result<Vec<Value>> {
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LARGEST_VALUE)))?;
    let (mut lines, mut last) = (Lines::new(file, 0), VecDeque::new());
    while let Some(line) = lines.next()? {
        last.push_back(line.to_vec());
        last.drain(..last.len().saturating_sub(16));
    }
    Ok(last.iter().filter_map(|line| parse(line)).collect())
}

/// One pass over a session's new lines.
struct Copy<'a> {
    shelf: &'a Shelf,
    client: &'static dyn Client,
    secrets: Secrets<'a>,
    session: Session,
    has_news: bool,
}

impl<'a> Copy<'a> {
    fn main(&mut self, file: &File, path: &Path, start: u64) -> io::Result<()> {
        let mut out = self.appender("");
        let is_export = self.client.database().is_some();
        if start == 0 && !is_export {
            self.bases(path, &mut out, DEEPEST_BASE)?;
        }
        let mut pending = std::mem::take(&mut self.local().pending);
        self.session.version.is_marked |= !pending.is_empty();
        let end = self.lines("", from(file, start)?, &mut pending, &mut out)?;
        if self.shelf.site.cancel.check().is_ok() {
            pending.drain(..).try_for_each(|it| out.push(&it.mark, Some(it.mark.time)))?;
        }
        self.local().pending = pending;
        let cursor = match is_export {
            true => self.shelf.site.cancel.check().map(|()| Cursor::in_export(file, u64::MAX))??.0,
            false => Cursor::in_file(file, end)?,
        };
        self.keep("", out.finish()?, cursor);
        Ok(())
    }

    /// The sessions from which this one goes on become part of it.
    fn bases(&mut self, path: &Path, out: &mut Appender<'_>, depth: usize) -> io::Result<()> {
        let base = first_lines(path).next().and_then(|line| self.client.base(&line));
        let Some((id, length)) = base else { return Ok(()) };
        let found = (depth > 0 && is_plain(&id)).then(|| self.client.find(&self.shelf.site, &id));
        let Some(base) = found.flatten() else {
            note(&mut self.session.version.unknown, "the session that it was forked from");
            return Ok(());
        };
        self.bases(&base, out, depth - 1)?;
        self.lines("", Lines::new(File::open(base)?.take(length), 0), &mut VecDeque::new(), out)?;
        Ok(self.shelf.site.cancel.check()?)
    }

    fn part(&mut self, name: &str, path: &Path) -> io::Result<()> {
        let file = leftoff_core::open_regular(path)?;
        let cursor = self.local().cursors.get(name).filter(|_| !name.ends_with(".json")).copied();
        let start = cursor.and_then(|cursor| cursor.offset_in(&file, false));
        let mut out = match start {
            Some(_) => self.appender(name),
            None => Appender::new(&self.shelf.segments, Vec::new()),
        };
        let end = if name.ends_with(".json") {
            let mut json = Vec::new();
            let length = (&file).take(LARGEST_VALUE).read_to_end(&mut json)?;
            self.clean(name, &json).iter().try_for_each(|value| out.push(value, None))?;
            length as u64
        } else {
            self.lines(name, from(&file, start.unwrap_or(0))?, &mut VecDeque::new(), &mut out)?
        };
        self.keep(name, out.finish()?, Cursor::in_file(&file, end)?);
        Ok(())
    }

    /// Copies lines until they end or time runs out, and gives the offset that it reached.
    fn lines(
        &mut self,
        part: &str,
        mut lines: Lines<impl Read>,
        pending: &mut VecDeque<Pending>,
        out: &mut Appender<'_>,
    ) -> io::Result<u64> {
        // Some clients write a prompt before they call their hook, so each line waits for the next.
        let mut held: Option<(Value, Reading)> = None;
        loop {
            let start = lines.at;
            let line = if self.shelf.site.cancel.check().is_ok() { lines.next()? } else { None };
            let next = match line.map(|line| self.clean(part, line)) {
                Some(None) => continue,
                Some(Some(line)) if part.is_empty() => Some((read(self.client, &line), line)),
                next => next.flatten().map(|line| (Reading::default(), line)),
            };
            let time = next.as_ref().map_or(Some(Timestamp::MAX), |(reading, _)| reading.time);
            let is_due =
                |it: &mut Pending| it.offset.map_or(time >= Some(it.mark.time), |it| it <= start);
            while let Some(Pending { mark, prompt, .. }) = pending.pop_front_if(is_due) {
                let hash = |it: &Reading| it.prompt().map(|it| Hash::of(it.trim().as_bytes()));
                let is_next =
                    next.as_ref().is_some_and(|(it, _)| prompt.is_some() && hash(it) == prompt);
                let is_its = |it: &mut (Value, Reading)| {
                    prompt.is_some() && hash(&it.1) == prompt && !is_next
                };
                if let Some((line, reading)) = held.take_if(|it| !is_its(it)) {
                    out.push(&line, reading.time)?;
                }
                out.push(&mark, Some(mark.time))?;
            }
            held.take().map_or(Ok(()), |(line, reading)| out.push(&line, reading.time))?;
            let Some((reading, line)) = next else { return Ok(lines.at) };
            self.has_news |= reading.has_substance();
            held = Some((line, reading));
        }
    }

    fn clean(&mut self, part: &str, line: &[u8]) -> Option<Value> {
        let unknown = &mut self.session.version.unknown;
        let Some(line) = parse(line) else {
            note(unknown, "not JSON, or too long");
            return None;
        };
        self.client.shape(part).clean(line, self.secrets.mask, unknown)
    }

    fn local(&mut self) -> &mut Local {
        self.session.local.get_or_insert_default()
    }

    fn appender(&self, part: &str) -> Appender<'a> {
        Appender::new(&self.shelf.segments, self.session.version.part(part).to_vec())
    }

    fn keep(&mut self, part: &str, strand: Vec<Segment>, cursor: Cursor) {
        self.session.version.parts.insert(part.into(), strand);
        self.local().cursors.insert(part.into(), cursor);
    }
}

fn from(mut file: &File, start: u64) -> io::Result<Lines<&File>> {
    file.seek(SeekFrom::Start(start))?;
    Ok(Lines::new(file, start))
}
