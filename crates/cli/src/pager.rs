//! A diff is its exact bytes in a pipe. At a terminal it is text and colour, in a pager.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::process::{Command, Stdio};

use leftoff_core::text::printable;

use crate::settings::variable;

pub(crate) fn show_diff(diff: &[u8]) -> io::Result<()> {
    if !io::stdout().is_terminal() || diff.is_empty() {
        return io::stdout().write_all(diff).and_then(|()| io::stdout().flush());
    }
    let Some(mut pager) = pager().and_then(|mut pager| pager.stdin(Stdio::piped()).spawn().ok())
    else {
        return write_coloured(diff, io::stdout().lock());
    };
    let written = pager.stdin.take().map_or(Ok(()), |input| write_coloured(diff, input));
    pager.wait()?;
    written
}

fn pager() -> Option<Command> {
    let mut command = match ["LEFTOFF_PAGER", "PAGER"].into_iter().find_map(std::env::var_os) {
        Some(line) if line.is_empty() => return None,
        Some(line) => {
            let mut shell = Command::new("sh");
            shell.arg("-c").arg(line);
            shell
        }
        None => Command::new("less"),
    };
    // As git has it: show colours, and quit if one screen is enough.
    command.env("LESS", variable("LESS").unwrap_or("FRX".into()));
    Some(command)
}

fn write_coloured(diff: &[u8], out: impl Write) -> io::Result<()> {
    let (mut out, mut in_header, is_plain) =
        (BufWriter::new(out), false, variable("NO_COLOR").is_some());
    for line in String::from_utf8_lossy(diff).split_terminator('\n') {
        in_header = line.starts_with("diff --git ") || (in_header && !line.starts_with("@@"));
        let colour = match line.as_bytes().first() {
            _ if is_plain => None,
            _ if in_header => Some(1),
            Some(b'@') => Some(36),
            Some(b'+') => Some(32),
            Some(b'-') => Some(31),
            _ => None,
        };
        let text = line.split('\t').map(printable).collect::<Vec<_>>().join("\t");
        match colour {
            Some(colour) => writeln!(out, "\x1b[{colour}m{text}\x1b[m")?,
            None => writeln!(out, "{text}")?,
        }
    }
    out.flush()
}
