//! Making one client's session into another's. Tool calls are told in words, as the other client
//! has other tools, and nothing in words can be run again.

use jiff::{SignedDuration, Timestamp};

use super::{Error, Session, Shelf, Version};
use crate::client::read;
use crate::reading::Window;
use crate::strand::Appender;
use crate::{Client, Entry, Kind, Message};

/// About 70,000 tokens, which leaves room to work in the smallest of the clients' usual windows.
const ROOM: usize = 240_000;
const LONGEST_ENTRY: usize = 32_000;

impl Shelf {
    /// Gives the place of the new session.
    pub(super) fn retell(
        &mut self,
        at: usize,
        to: &dyn Client,
        notes: &mut Vec<String>,
    ) -> Result<usize, Error> {
        let old = self.index.sessions[at].clone();
        let (from, mut window, mut failure) =
            (old.client()?, Window::new(ROOM, LONGEST_ENTRY), Ok(()));
        let lines = self.segments.values(old.version.main(), 0, &mut failure);
        lines
            .filter_map(|it| from.shape("").allowed(it))
            .for_each(|it| window.add(read(from, &it)));
        failure?;
        let (entries, left_out) = window.finish();
        notes.extend(left_out);

        let (mut out, now) = (Appender::new(&self.segments, Vec::new()), Timestamp::now());
        let lines = to.compose(&messages(from.name(), &entries, now));
        let mut lines = lines.into_iter().filter_map(|line| to.shape("").allowed(line));
        lines.try_for_each(|line| out.push(&line, Some(now)))?;
        let version = Version::<()>::new(to.name(), &to.new_id()).with_main(out.finish()?);
        // None of its turns took place in a run of this client.
        let version = Version { is_marked: true, ..version };
        Ok(self.add(Session { masked: old.masked, ..Session::new(version, old.tasks) }))
    }
}

fn messages(from: &str, entries: &[Entry], now: Timestamp) -> Vec<Message> {
    let preface = format!(
        "[This conversation began in another agent, {from}, perhaps on another machine and in another folder. \
         Its tool calls are told as text. To act, use your own tools.]"
    );
    let mut messages = vec![Message { kind: Kind::Prompt, text: preface, time: now }];
    for Entry { kind, text, tool, .. } in entries {
        let (kind, text) = match kind {
            Kind::Prompt | Kind::Reply => (*kind, text.clone()),
            Kind::Summary => (Kind::Prompt, format!("[Summary of earlier turns]\n{text}")),
            Kind::Note => (Kind::Prompt, format!("[Note: {text}]")),
            // What a tool printed must not pass for the user's words.
            Kind::Call => {
                (Kind::Reply, format!("[Called {}]\n{text}", tool.as_deref().unwrap_or("a tool")))
            }
            Kind::Result => (Kind::Reply, format!("[Result]\n{text}")),
            Kind::Failure => (Kind::Reply, format!("[Error]\n{text}")),
        };
        match messages.last_mut().filter(|last| last.kind == kind) {
            Some(last) => last.text += &format!("\n\n{text}"),
            None => messages.push(Message { kind, text, time: now }),
        }
    }
    if messages.last().is_some_and(|last| last.kind == Kind::Prompt) {
        messages.push(Message { kind: Kind::Reply, text: "[Not answered]".into(), time: now });
    }
    for (message, before) in messages.iter_mut().rev().zip(1..) {
        message.time = now.saturating_sub(SignedDuration::from_millis(before)).unwrap_or(now);
    }
    messages
}
