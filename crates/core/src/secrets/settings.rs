//! The names and values in a settings file of any usual format.
//!
//! One tolerant reader serves dotenv, shell, JSON, YAML, TOML, HCL, INI and XML. A parser for each
//! would refuse a file that is half written or cut short, drop its comments, and not tell how a
//! value is spelt there.

use super::tokens::url_passwords;
use super::values::is_random;

const LONGEST_NAME: usize = 200;
const LONGEST_LOGIN: usize = 4096;
/// With more of its own quotes inside, a value is taken for one that was never closed.
const MOST_INNER_QUOTES: usize = 16;
const QUOTES: [char; 3] = ['"', '\'', '`'];

/// A value as it is written between its quotes. A section has none, and a stray value no name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Setting<'a> {
    pub(super) name: &'a str,
    pub(super) value: &'a str,
    pub(super) is_comment: bool,
}

/// The settings in order, and then those inside their values and inside comments.
pub(super) fn read(text: &str) -> Vec<Setting<'_>> {
    let Reader { mut found, comments, .. } = Reader::of(text.trim_start_matches('\u{feff}'));
    let commented = comments.into_iter().flat_map(|comment| Reader::of(comment).found);
    found.extend(commented.map(|setting| Setting { is_comment: true, ..setting }));
    let inner: Vec<_> = found.iter().flat_map(|setting| inside(*setting)).collect();
    let in_urls = url_passwords(text).map(|at| Setting::new("password", &text[at]));
    found.into_iter().chain(inner).chain(in_urls).collect()
}

/// All that a file such as `.vault-token` holds.
pub(super) fn lone_word(text: &str) -> Option<&str> {
    let word = text.trim_start_matches('\u{feff}').trim();
    let is_setting = word.trim_end_matches('=').contains('=')
        || word.ends_with('=') && !is_random(word)
        || word.starts_with(['{', '[', '#'])
        || word.ends_with([')', '}'])
        || word.contains("://");
    (!is_setting && !word.contains(char::is_whitespace)).then_some(word)
}

/// The settings in embedded JSON, an `Authorization` header, a connection string, a query or the
/// rest of a shell's line.
fn inside(outer: Setting<'_>) -> Vec<Setting<'_>> {
    const BETWEEN: &[char] = &[' ', ';', '?', '&'];
    let Setting { name, value, .. } = outer;
    let found = match value.split_once(' ') {
        _ if value.starts_with('{') => Reader::of(value).found,
        Some(("Bearer" | "Basic" | "Token", token)) => vec![Setting::new(name, token)],
        _ if value.contains('=') && value.contains(BETWEEN) => {
            let parts = value.split(&BETWEEN[1..]).chain(value.split(BETWEEN));
            let first = value.split(BETWEEN).next().map(|first| (name, first));
            let pairs = parts.filter_map(|part| part.split_once('=')).chain(first);
            pairs
                .map(|(name, value)| Setting::new(name, value.trim().trim_matches(QUOTES)))
                .collect()
        }
        // As in `password:value`, which could as well have been a host and its port.
        None if name.is_empty() => {
            Vec::from_iter(value.split_once(':').map(|(name, value)| Setting::new(name, value)))
        }
        _ => Vec::new(),
    };
    found.into_iter().map(|inner| Setting { is_comment: outer.is_comment, ..inner }).collect()
}

impl<'a> Setting<'a> {
    fn new(name: &'a str, value: &'a str) -> Self {
        Self { name, value, is_comment: false }
    }
}

#[derive(Default)]
struct Reader<'a> {
    text: &'a str,
    rest: &'a str,
    /// The name of the list that the next stray value belongs to.
    list: &'a str,
    /// How many brackets are open.
    depth: usize,
    found: Vec<Setting<'a>>,
    comments: Vec<&'a str>,
}

impl<'a> Reader<'a> {
    fn of(text: &'a str) -> Self {
        let mut reader = Self { text, rest: text.trim_start(), ..Self::default() };
        while !reader.rest.is_empty() {
            reader.step();
            reader.rest = reader.rest.trim_start();
        }
        reader
    }

    /// Takes at least one character.
    fn step(&mut self) {
        match self.rest.as_bytes() {
            // A template's own line.
            [b'{', b'{' | b'%', ..] | [b'<', b'%', ..] => _ = self.take_until(&['\n']),
            [b'{' | b'[', ..] => {
                self.depth += 1;
                self.take(1);
            }
            [b'}' | b']', ..] => {
                (self.depth, self.list) = (self.depth.saturating_sub(1), "");
                self.take(1);
            }
            [b',', ..] | [b'-', b' ', ..] => _ = self.take(1),
            // In `.npmrc` a name starts with two slashes.
            [b'#' | b';', ..] | [b'/', b'/', b' ' | b'"', ..] => {
                let line = self.take(line_of(self.rest).len());
                self.comments
                    .push(line.trim_start_matches(['#', ';', ' ']).trim_start_matches("// "));
            }
            [b'<', ..] => {
                let tag = self.take_until(&['>']);
                self.take(self.rest.len().min(1));
                let value = self.take_until(&['<', '\n']).trim();
                self.add(tag, value);
            }
            _ if self.depth == 0 && self.login() => {}
            _ => match self.name() {
                Some((name, is_assignment)) => self.setting(name, is_assignment),
                None => {
                    let value = self.value();
                    self.add(self.list, value);
                }
            },
        }
    }

    fn add(&mut self, name: &'a str, value: &'a str) {
        let name = match self.found.last() {
            // As in `{"name": "TOKEN", "value": "…"}`.
            Some(last) if name == "value" && matches!(last.name, "name" | "key") => last.value,
            _ => name,
        };
        self.found.push(Setting::new(name, value));
    }

    /// Takes a line of `.netrc` or `.pgpass`, which have no separator after a name.
    fn login(&mut self) -> bool {
        let line = line_of(&self.rest[..self.rest.floor_char_boundary(LONGEST_LOGIN)]);
        let mut words = line.split_whitespace();
        let is_netrc = matches!(words.next(), Some("machine" | "default" | "login" | "password"))
            && words.next().is_some_and(|word| !word.starts_with(['=', ':', '{']));
        let fields: Vec<_> = line.splitn(5, ':').collect();
        if is_netrc {
            for label in line.split_whitespace().filter(|word| *word == "password") {
                let end = label.as_ptr().addr() - line.as_ptr().addr() + label.len();
                let after = line[end..].trim_start();
                let word = || after.split_whitespace().next().unwrap_or_default();
                self.add("password", quoted(after).map_or_else(word, |(value, _)| value));
            }
        } else if let [host, port, _, _, password] = fields[..]
            && !host.contains(['=', ' ', '"'])
            && (port == "*" || port.parse::<u16>().is_ok())
        {
            self.add("password", password.trim_end());
        } else {
            return false;
        }
        self.take(line.len());
        true
    }

    /// Takes a name and its separator, and says whether that is `=`.
    fn name(&mut self) -> Option<(&'a str, bool)> {
        let (name, after) = quoted(self.rest).or_else(|| {
            let start = &self.rest[..self.rest.floor_char_boundary(LONGEST_NAME)];
            let (end, _) = start.match_indices(['=', ':', '\n', ',', '"', '{', '}', ']']).find(
                |&(at, mark)| {
                    mark != ":"
                        || !self.rest[at + 1..]
                            .starts_with(|c: char| c.is_alphanumeric() || "/_".contains(c))
                },
            )?;
            Some(self.rest.split_at(end))
        })?;
        let after = after.trim_start_matches([' ', '\t']);
        self.rest = after.strip_prefix(['=', ':'])?.trim_start_matches([' ', '\t']);
        Some((name.trim(), after.starts_with('=')))
    }

    fn setting(&mut self, name: &'a str, is_assignment: bool) {
        let is_section = match self.rest.as_bytes() {
            [] | [b'\r' | b'\n', ..] | [b'#', b' ', ..] => true,
            [b'{', b'{', ..] => false,
            // A password may start with a bracket too.
            [b'{' | b'[', next, ..] => !is_assignment || b" \r\n\"'{[]}".contains(next),
            _ => false,
        };
        let has_items = is_section && (!is_assignment || self.rest.starts_with('['));
        self.list = if has_items { name } else { "" };
        let value = if is_section { "" } else { self.value() };
        self.add(name, value);
    }

    fn value(&mut self) -> &'a str {
        if let Some((value, rest)) = quoted(self.rest).or_else(|| self.block()) {
            self.rest = rest;
            return value.trim();
        }
        let ends: &[char] = if self.depth == 0 { &['\n'] } else { &['\n', ',', '}', ']'] };
        let line = &self.rest[..self.rest.find(ends).unwrap_or(self.rest.len())];
        let comment = [" #", "\t#", " ; "].into_iter().filter_map(|mark| line.find(mark)).min();
        self.take(comment.unwrap_or(line.len())).trim_end()
    }

    /// A here-document or a block of YAML, and what follows it.
    fn block(&self) -> Option<(&'a str, &'a str)> {
        let header = self.rest.starts_with(['|', '>', '<', '!']).then(|| line_of(self.rest))?;
        let body = self.rest.get(header.len() + 1..)?;
        let lines = body.split_inclusive('\n');
        let length = if let Some(mark) = header.strip_prefix("<<") {
            let mark = mark.trim_matches(|c: char| !c.is_alphanumeric());
            lines.take_while(|line| line.trim() != mark).map(str::len).sum()
        } else if ["|", ">"]
            .contains(&header.split_whitespace().next_back()?.trim_end_matches(['-', '+']))
        {
            let before = &self.text[..self.text.len() - self.rest.len()];
            let indent = |line: &str| line.len() - line.trim_start_matches(' ').len();
            let own = indent(before.rsplit('\n').next()?);
            lines
                .take_while(|line| indent(line) > own || line.trim().is_empty())
                .map(str::len)
                .sum()
        } else {
            return None;
        };
        Some(body.split_at(length))
    }

    fn take(&mut self, length: usize) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(length);
        taken
    }

    fn take_until(&mut self, ends: &[char]) -> &'a str {
        self.take(self.rest.find(ends).unwrap_or(self.rest.len()))
    }
}

fn line_of(text: &str) -> &str {
    text.split('\n').next().unwrap_or_default()
}

/// What is between the quotes that the text starts with, and what follows them.
fn quoted(text: &str) -> Option<(&str, &str)> {
    let quote = text.chars().next().filter(|first| QUOTES.contains(first))?;
    if let Some(triple) = ["\"\"\"", "'''"].into_iter().find(|triple| text.starts_with(triple)) {
        return text[3..].split_once(triple);
    }
    let (mut characters, mut spans_lines, mut inner) = (text.char_indices().skip(1), false, 0);
    while let Some((at, character)) = characters.next() {
        let goes_on =
            || text[at + 1..].starts_with(|c: char| !c.is_whitespace() && !",;:=#}])".contains(c));
        match character {
            '\\' if quote == '"' => _ = characters.next(),
            '\n' => spans_lines = true,
            _ if character != quote => {}
            _ if !goes_on() => return Some((&text[1..at], &text[at + 1..])),
            // This opens another value, so the first was never closed.
            _ if spans_lines || inner == MOST_INNER_QUOTES => return None,
            _ => inner += 1,
        }
    }
    None
}
