//! JSON lines, read one at a time in bounded memory.

use std::io::{self, BufRead, BufReader, Read};

use serde::de::IgnoredAny;
use serde_json::Value;

/// A longer line is read as one that is not JSON.
const LONGEST_LINE: u64 = 32 << 20;

pub(crate) struct Lines<R> {
    reader: BufReader<R>,
    line: Vec<u8>,
    /// Where the next line starts.
    pub(crate) at: u64,
}

impl<R: Read> Lines<R> {
    pub(crate) fn new(reader: R, at: u64) -> Self {
        Self { reader: BufReader::with_capacity(1 << 15, reader), line: Vec::new(), at }
    }

    /// The next line that is not blank. A last one that is still being written does not count.
    pub(crate) fn next(&mut self) -> io::Result<Option<&[u8]>> {
        loop {
            self.line.clear();
            let mut length =
                self.reader.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut self.line)?;
            if !self.line.ends_with(b"\n") {
                if length as u64 == LONGEST_LINE {
                    length += self.reader.skip_until(b'\n')?;
                    self.line = b"?".into();
                } else if serde_json::from_slice::<IgnoredAny>(&self.line).is_err() {
                    return Ok(None);
                }
            }
            self.at += length as u64;
            if !self.line.trim_ascii().is_empty() {
                return Ok(Some(self.line.trim_ascii()));
            }
        }
    }
}

/// Reads an object as JavaScript would: a stray byte or half a surrogate pair is no error.
pub(crate) fn parse(line: &[u8]) -> Option<Value> {
    let lenient = |_| serde_json::from_str(&mended(&String::from_utf8_lossy(line)));
    serde_json::from_slice(line).or_else(lenient).ok().filter(Value::is_object)
}

fn mended(json: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let (mut out, mut rest) = (String::new(), json.trim_start_matches('\u{feff}'));
    while let Some(at) = rest.find('\\') {
        out += &rest[..at];
        rest = &rest[at..];
        let (kept, length) = match (unit(rest), rest.get(6..).and_then(unit)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => (&rest[..12], 12),
            (Some(0xd800..=0xdfff), _) => ("\u{fffd}", 6),
            _ if rest.starts_with("\\\\") => ("\\\\", 2),
            _ => ("\\", 1),
        };
        out += kept;
        rest = &rest[length..];
    }
    out + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_pair_costs_no_line() {
        let line = parse(br#"{"a":"\ud83d x \ud83d\ude00 \\ud83d \udc00"}"#).unwrap();
        assert_eq!(line["a"], "\u{fffd} x 😀 \\ud83d \u{fffd}");
    }

    #[test]
    fn a_last_line_counts_once_it_is_whole() {
        for (text, count, end) in [("{}\n\n{\"a\":", 1, 4), ("{}\r\n{\"a\":1}", 2, 11)] {
            let mut lines = Lines::new(text.as_bytes(), 0);
            let read = std::iter::from_fn(|| lines.next().unwrap().map(drop)).count();
            assert_eq!((read, lines.at), (count, end));
        }
    }
}
